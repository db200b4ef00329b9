"""The results of an arena, with intervals and ratings. The games of one deal count as one trial."""

import json
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from lit_rl.analysis.statistics import TAIL, Estimate, share_bounds
from lit_rl.analysis.tables import Row, csv_of, document_of, with_interval

ELO_PER_LOGIT = 400 / math.log(10)
NEWTON_STEPS = 100


class Match(NamedTuple):
    """The returns `[deals, seatings]` of two players."""

    player: str
    other: str
    returns: np.ndarray
    others_returns: np.ndarray

    @property
    def points(self) -> np.ndarray:
        """1 for each win, and ½ for each draw."""
        points: np.ndarray = (np.sign(self.returns - self.others_returns) + 1) / 2
        return points

    def score(self) -> Estimate:
        share = self.points.mean()
        low, high = share_bounds(share, len(self.points))
        return Estimate(float(share), (float(low), float(high)))


def mean_over_deals(returns: np.ndarray) -> Estimate:
    """The mean of `returns [deals, seatings]`, with Student's interval. There is none if all deals agree."""
    by_deal = returns.mean(1)
    mean = float(by_deal.mean())
    if by_deal.min() == by_deal.max():
        return Estimate(mean, None)
    margin = float(special.stdtrit(len(by_deal) - 1, 1 - TAIL) * by_deal.std(ddof=1)) / math.sqrt(len(by_deal))
    return Estimate(mean, (mean - margin, mean + margin))


def elo_ratings(players: Sequence[str], matches: Sequence[Match]) -> dict[str, Estimate]:
    """The likeliest ratings under Bradley and Terry's model, with the last player at 0.

    Each pair also gets one drawn deal, so that a player who has won every game has a finite rating.
    """
    # A row says whose strengths a match subtracts.
    signs = np.array([[(name == match.player) - (name == match.other) for name in players[:-1]] for match in matches])
    deals = np.array([len(match.points) + 1 for match in matches])
    points = np.array([match.points.mean(1).sum() + 0.5 for match in matches])
    strengths = np.zeros(len(players) - 1)
    for _ in range(NEWTON_STEPS):
        expected = special.expit(signs @ strengths)
        covariance = np.linalg.inv(signs.T * (deals * expected * (1 - expected)) @ signs)
        step = covariance @ signs.T @ (points - deals * expected)
        strengths += step / max(np.abs(step).max(), 1)

    ratings = {players[-1]: Estimate(0.0, None)}
    margins = special.ndtri(1 - TAIL) * np.sqrt(covariance.diagonal())
    for name, rating, margin in zip(players, ELO_PER_LOGIT * strengths, ELO_PER_LOGIT * margins, strict=False):
        ratings[name] = Estimate(float(rating), (float(rating - margin), float(rating + margin)))
    return dict(sorted(ratings.items(), key=lambda item: -item[1].value))


def contest_as_text(players: Sequence[str], matches: Sequence[Match], notes: list[str], kind: str) -> str:
    """The matches of a competitive game and the players' ratings, in one of `compare`'s formats."""
    ratings = elo_ratings(players, matches)
    records = []
    for match in matches:
        counts = [int((match.points == points).sum()) for points in (1, 0.5, 0)]
        record: dict[str, object] = {"player": match.player, "opponent": match.other, "games": match.points.size}
        record.update(zip(("wins", "draws", "losses"), counts, strict=True))
        records.append(record | _columns("score", match.score()) | _columns("return", mean_over_deals(match.returns)))
    if kind == "json":
        rated = [{"player": name, **_columns("rating", rating)} for name, rating in ratings.items()]
        return json.dumps({"matches": records, "ratings": rated})
    if kind == "csv":
        for record, match in zip(records, matches, strict=True):
            record |= _columns("rating", ratings[match.player]) | _columns("opponent_rating", ratings[match.other])
        return csv_of(records)

    match_rows: list[Row] = []
    for record, match in zip(records, matches, strict=True):
        row = {name.title(): str(record[name]) for name in ("player", "opponent", "games", "wins", "draws", "losses")}
        row["Score"] = with_interval(match.score(), 1)
        row["Return"] = with_interval(mean_over_deals(match.returns))
        match_rows.append(row)
    rating_rows = [{"Player": name, "Elo": with_interval(rating, 1000)} for name, rating in ratings.items()]
    return document_of([match_rows, rating_rows], notes, kind)


def cross_play_as_text(players: Sequence[str], matches: Sequence[Match], notes: list[str], kind: str) -> str:
    """The team's return for each pair of players in a cooperative game."""
    returns = {
        (match.player, match.other): mean_over_deals((match.returns + match.others_returns) / 2) for match in matches
    }
    if kind in ("json", "csv"):
        records = [
            {"player": match.player, "partner": match.other, "games": match.returns.size}
            | _columns("return", returns[match.player, match.other])
            for match in matches
        ]
        return json.dumps({"cross_play": records}) if kind == "json" else csv_of(records)

    returns |= {(other, player): estimate for (player, other), estimate in returns.items()}
    unit = max(abs(estimate.value) for estimate in returns.values())
    rows = []
    for player in players:
        cells = {f"With {other}": with_interval(returns[player, other], unit) for other in players}
        rows.append({"Player": player, **cells})
    return document_of([rows], notes, kind)


def _columns(name: str, estimate: Estimate) -> dict[str, object]:
    low, high = estimate.interval or (None, None)
    return {name: estimate.value, f"{name}_low": low, f"{name}_high": high}
