"""Intervals and verdicts hold their stated rates, in seeded simulations."""

import math

import numpy as np
import pytest
from scipy import stats

from lit_rl.analysis import differences, statistics
from lit_rl.analysis.comparison import SettingSummary, _add_duels, compare
from lit_rl.analysis.scores import SeedScores

SHAPES = {
    "normal": lambda rng, seeds: rng.normal(size=seeds),
    "exponential": lambda rng, seeds: rng.exponential(size=seeds),
    "lognormal": lambda rng, seeds: rng.lognormal(sigma=0.75, size=seeds),
    "two modes": lambda rng, seeds: rng.normal(size=seeds) + 6 * (rng.random(seeds) < 0.5),
    "unequal modes": lambda rng, seeds: rng.normal(size=seeds) + 6 * (rng.random(seeds) < 0.7),
}
MEASURES = (statistics.mean, statistics.median, statistics.interquartile_mean)
REPEATS = [pytest.param(1, id="quick"), pytest.param(8, id="thorough", marks=pytest.mark.exhaustive)]


def draw(shape, rng, seeds, shift=0):
    """A sample with `seeds[task]` runs on each task. The tasks differ in level and in spread."""
    return [(SHAPES[shape](rng, count) + shift) * (1 + task) + task for task, count in enumerate(seeds)]


def duels(samples):
    """The first setting's duels and all verdicts, without the time that each setting's own intervals take."""
    summaries = [
        SettingSummary("", str(label), [SeedScores("", "", scores) for scores in sample], None, None, None, {})
        for label, sample in enumerate(samples)
    ]
    _add_duels(summaries, sign=1)
    return summaries[0].beats, {duel.verdict for one in summaries for duel in one.beats.values()}


def coverage(measure, shape, seeds, trials):
    rng = np.random.default_rng(0)
    truth = measure(draw(shape, rng, [50_000] * len(seeds)))
    intervals = [statistics.estimate(measure, draw(shape, rng, seeds)).interval for _ in range(trials)]
    return np.mean([low <= truth <= high for low, high in intervals])


def test_tasks_weigh_the_same_in_every_aggregate():
    sample = [np.zeros(10), np.ones(3)]
    assert [measure(sample) for measure in MEASURES] == pytest.approx([0.5, 0.5, 0.5])
    assert statistics.share_above(sample, np.array([0.5])) == [0.5]
    assert differences.chances([sample, [np.ones(2), np.zeros(7)]])[:, 0, 1].mean() == 0.5


def test_the_iqm_is_scipy_s_trimmed_mean_of_seeds_repeated_to_equal_numbers():
    rng = np.random.default_rng(0)
    for _ in range(50):
        sample = [rng.normal(size=rng.integers(1, 9)) for _ in range(rng.integers(1, 4))]
        common = math.lcm(*map(len, sample))
        repeated = np.concatenate([np.repeat(scores, common // len(scores)) for scores in sample])
        assert statistics.interquartile_mean(sample) == pytest.approx(stats.trim_mean(repeated, 0.25))


def test_the_rank_test_is_scipy_s():
    rng = np.random.default_rng(0)
    for _ in range(100):
        ours = rng.normal(1, size=rng.integers(5, 12))
        theirs = rng.normal(size=rng.integers(5, 12))
        expected = stats.mannwhitneyu(ours, theirs, alternative="greater", method="asymptotic")
        chance = differences.chances([[ours], [theirs]])
        assert chance[0, 0, 1] == pytest.approx(expected.statistic / len(ours) / len(theirs))
        assert differences.outranks(chance, np.array([[len(ours), len(theirs)]]))[0, 1] == (expected.pvalue < 0.025)


@pytest.mark.parametrize("seeds", [[1], [2], [3], [4], [4] * 10, [20, 3]])
def test_too_few_seeds_get_no_interval(seeds):
    sample = draw("normal", np.random.default_rng(0), seeds)
    assert [statistics.estimate(measure, sample).interval for measure in MEASURES] == [None] * 3


def test_a_mean_needs_ten_runs_and_seeds_that_all_agree_give_no_interval():
    assert statistics.estimate(statistics.mean, [np.arange(9)]) == (4, None)
    assert statistics.estimate(statistics.interquartile_mean, [np.full(12, 0.1)]) == (0.1, None)
    assert statistics.estimate(statistics.median, [np.arange(10)]) == (4.5, (1, 8))  # that of the sign test


@pytest.mark.parametrize("shape", ["lognormal", "unequal modes"])
def test_intervals_cover_the_truth_with_the_fewest_seeds_that_get_one(shape):
    assert coverage(statistics.mean, shape, [10], 200) >= 0.93
    assert coverage(statistics.median, shape, [5], 200) >= 0.93
    assert coverage(statistics.interquartile_mean, shape, [5], 200) >= 0.93
    assert coverage(statistics.interquartile_mean, shape, [5, 5, 8], 80) >= 0.93


@pytest.mark.exhaustive
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seeds", [[5], [7], [10], [30], [5, 5], [5, 12, 5], [5] * 8], ids=str)
def test_intervals_cover_the_truth(shape, seeds):
    for measure in MEASURES[sum(seeds) < 10 :]:
        assert coverage(measure, shape, seeds, 1000 // len(seeds)) >= 0.93, measure


def test_an_interval_is_not_much_wider_than_student_s():
    scores = np.random.default_rng(0).normal(size=10)
    student = 2 * stats.t.ppf(0.975, 9) * stats.sem(scores)
    for measure in MEASURES:
        assert np.ptp(statistics.estimate(measure, [scores]).interval) < 2 * student


@pytest.mark.parametrize("seeds", [[2], [5], [3, 10, 3]], ids=str)
def test_a_profile_s_band_covers_the_true_share(seeds):
    rng = np.random.default_rng(0)
    thresholds = np.linspace(-2, 6, 9)
    truth = statistics.share_above(draw("normal", rng, [50_000] * len(seeds)), thresholds)
    shares = np.array([statistics.share_above(draw("normal", rng, seeds), thresholds) for _ in range(400)])
    low, high = statistics.share_bounds(shares, min(seeds) * len(seeds))
    assert ((low <= truth) & (truth <= high)).mean(0).min() >= 0.93


@pytest.mark.parametrize("repeats", REPEATS)
@pytest.mark.parametrize(("settings", "seeds"), [(2, [5]), (2, [10]), (2, [3, 3, 6]), (8, [5])], ids=str)
def test_equal_settings_seldom_get_any_verdict(settings, seeds, repeats):
    rng = np.random.default_rng(0)
    alarms = []
    for shape in list(SHAPES) * 100 * repeats:
        _, verdicts = duels([draw(shape, rng, seeds) for _ in range(settings)])
        alarms.append("better" in verdicts)
    assert np.mean(alarms) <= 0.05


@pytest.mark.exhaustive
@pytest.mark.parametrize("shape", SHAPES)
def test_equal_settings_seldom_get_a_verdict_beside_one_that_differs(shape):
    rng = np.random.default_rng(0)
    alarms = []
    for _ in range(1000):
        scored = [SeedScores("", str(label), SHAPES[shape](rng, 5) - 20 * (label == 0)) for label in range(6)]
        summaries = [SettingSummary("", one.label, [one], None, None, None, {}) for one in scored]
        _add_duels(summaries, sign=1)
        alarms.append(
            any(
                one.beats[str(label)].verdict == "worse"
                for one in summaries[1:]
                for label in range(6)
                if str(label) != one.label
            )
        )
    assert np.mean(alarms) <= 0.05


@pytest.mark.parametrize(("settings", "seeds", "gap"), [(2, [5], 3), (2, [10], 2), (2, [3, 3, 3], 2.5), (10, [5], 6)])
def test_settings_that_clearly_differ_get_their_verdict(settings, seeds, gap):
    rng = np.random.default_rng(0)
    found = []
    for _ in range(40):
        others = [draw("normal", rng, seeds) for _ in range(settings - 1)]
        beats, _ = duels([draw("normal", rng, seeds, shift=gap), *others])
        found.append(beats["1"].verdict == "better")
    assert np.mean(found) >= 0.85


@pytest.mark.parametrize("repeats", REPEATS)
@pytest.mark.parametrize("seeds", [5, 10])
def test_the_chance_s_interval_covers_it_also_against_a_steady_setting(seeds, repeats):
    rng = np.random.default_rng(0)
    for truth in (0.45, 0.6, 0.95):
        covers = []
        for _ in range(100 * repeats):
            flaky = 10.0 * (rng.random(seeds) < truth)
            beats, _ = duels([[flaky], [np.full(seeds, 5.0)]])
            low, high = beats["1"].probability.interval
            covers.append(low <= truth <= high)
        assert np.mean(covers) >= 0.93


def test_neither_an_outlier_nor_the_order_of_seeds_changes_a_verdict():
    low = [SeedScores("t", label, np.arange(5) + shift) for label, shift in (("b", 0), ("c", 0.5))]
    scores = np.array([10, 11, 12, 13, 1e6])
    first, *_ = compare([SeedScores("t", "a", scores), *low]).summaries
    again, *_ = compare([SeedScores("t", "a", scores[::-1]), *low]).summaries
    assert [duel.verdict for duel in first.beats.values()] == ["better", "better"]
    assert (first.iqm, first.beats) == (again.iqm, again.beats)


def test_many_settings_are_resampled_once_each_and_shuffled_once_in_all(monkeypatch):
    generators = []
    make = np.random.default_rng
    monkeypatch.setattr(np.random, "default_rng", lambda seed: generators.append(seed) or make(seed))
    summaries = compare([SeedScores("t", str(label), np.arange(5.0) + 50 * label) for label in range(100)]).summaries
    assert len(generators) == 100 + 1
    assert {duel.verdict for duel in summaries[0].beats.values()} == {"better"}
