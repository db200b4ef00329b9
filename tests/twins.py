"""Naive twins of the maths."""


def quantile_twin(quantiles, fractions, targets, weights, kappa):
    total = 0.0
    for quantile, fraction in zip(quantiles, fractions, strict=True):
        for target, weight in zip(targets, weights, strict=True):
            u = target - quantile
            size = abs(u) - kappa / 2 if abs(u) >= kappa else u * u / (2 * kappa)
            total += weight * abs(fraction - (u < 0)) * size
    return total
