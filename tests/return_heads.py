"""A head of each kind, sized for the toy tasks."""

import lit_rl

HEADS = {
    "mean": lit_rl.MeanHead(),
    "categorical": lit_rl.CategoricalHead(25, 0, 12),
    "quantile": lit_rl.QuantileHead(8, kappa=0.01),
    "implicit": lit_rl.ImplicitQuantileHead(8, kappa=0.01),
    "learned": lit_rl.LearnedFractionHead(8, kappa=0.01),
}
