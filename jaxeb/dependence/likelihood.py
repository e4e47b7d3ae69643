"""The likelihood of a regression whose τ is a mixture of a few components, all free to move."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from jaxeb.dependence.links import Vector, carried, link_of, observations
from jaxeb.samples.rows import Rows

Parameters = Float[np.ndarray, " parameters"]
"""The coefficients of the shift, the log scale and the null's log odds; then those of τ's law: its
components' centres, log widths and log weights, and the log odds of the null."""

# Rows whose information on τ is within this factor share their expected information.
_LOG_STEP = 0.5


class RowSlopes(NamedTuple):
    """Each row's log likelihood, and its slopes."""

    logs: Vector
    predictors: Float[np.ndarray, "3 rows"]
    law: Float[np.ndarray, "law rows"]


class Regression:
    """link(μ) = pivot + shift + scale · τ; or, if `keep_null`, that or exactly 0."""

    def __init__(
        self,
        rows: Rows,
        inflation: float,
        design: Float[np.ndarray, "columns rows"],
        pivot: float,
        keep_null: bool,
    ):
        # A sample of the rows is less sure than all of them.
        self.rows, self.design, self.pivot, self.counts = (
            rows,
            design,
            pivot,
            rows.counts / inflation,
        )
        self.link, self.seen = link_of(rows), observations(rows)
        self.size = 3 * len(design)
        self.null = self.seen.marginal(*np.zeros((2, 1, 1)))[0][0] if keep_null else None
        low, middle, high = quantiles(self.seen.estimates, self.counts, [0.1, 0.5, 0.9])
        width = high - low + self.seen.errors
        # A Cauchy law with a share of one unit takes wild rows, which then pull on nothing.
        cauchy = np.log(width / np.pi) - 2 * np.log(np.hypot(width, self.seen.estimates - middle))
        self.outliers = cauchy - math.log(10 + self.counts.sum())
        if rows.discrete:
            self.outliers += 2 * np.log(self.seen.errors) - math.log(10)

    def predictors(self, x: Parameters) -> tuple[Vector, Vector, Vector]:
        """Each row's shift, scale and log odds of the null."""
        shift, log_scale, odds = x[: self.size].reshape(3, -1) @ self.design
        return shift, np.exp(np.clip(log_scale, -50, 50)), odds + x[-1]

    def scores(self, x: Parameters) -> RowSlopes:
        shift, scale, odds = self.predictors(x)
        centres, log_widths, log_weights = x[self.size : -1].reshape(3, -1, 1)
        log_weights = log_weights - np.logaddexp.reduce(log_weights)
        widths, reach = np.exp(np.clip(log_widths, -250, 250)), 1.0
        # One width for all rows spares counts most of their gamma functions.
        stretch = scale if (scale != 1).any() else 1.0
        moved = shift + stretch * centres
        if self.link == "logit":
            odds_of_centres = np.clip(self.pivot + centres, -50, 50)
            reach, move = carried((2 + 2 * np.cosh(odds_of_centres)) / widths**2), moved - centres
            moved = centres + reach * move
        logs, by_centre, by_width = self.seen.marginal(self.pivot + moved, stretch * widths)
        logs, null, share = logs + log_weights, -np.inf, 0.0
        if self.null is not None:
            rest = -np.logaddexp(0, odds)
            logs, null, share = logs + rest, self.null + odds + rest, special.expit(odds)
        top = np.maximum(np.maximum(logs.max(0), null), self.outliers)
        # Faint masses would be subnormal, which is slow.
        masses, null = (np.exp(np.maximum(each - top, -300)) for each in (logs, null))
        slabs = masses.sum(0)
        total = slabs + null + np.exp(np.maximum(self.outliers - top, -300))
        masses, slabs, null = masses / total, slabs / total, null / total
        masses *= masses > 1e-100
        by_centre, by_width = masses * by_centre, masses * by_width
        by_move, by_odds = reach * by_centre, null - share * (null + slabs)
        by_scale = stretch * (centres[:, 0] @ by_move) + by_width.sum(0)
        predictors = np.stack([by_move.sum(0), by_scale, by_odds])
        if self.link == "logit":
            by_log_size = by_move * move * (1 - reach)
            by_width -= 2 * by_log_size
            by_centre += by_move * (stretch - 1) + by_log_size * np.tanh(odds_of_centres / 2)
        else:
            by_centre *= stretch
        law = np.vstack([by_centre, by_width, masses - np.exp(log_weights) * slabs, by_odds])
        return RowSlopes(top + np.log(total), predictors, law)

    def gradient(self, scores: RowSlopes) -> Parameters:
        by_coefficient = (scores.predictors * self.counts) @ self.design.T
        return np.append(by_coefficient, scores.law @ self.counts)

    def information(
        self, x: Parameters, scores: RowSlopes
    ) -> tuple[Float[np.ndarray, "parameters parameters"], Float[np.ndarray, "3 rows"]]:
        """Fisher's information, and each row's own on the three predictors.

        It is the outer product of scores, averaged among rows of like noise: the few rows of one
        label would estimate it badly by themselves.
        """
        shift, scale, _ = self.predictors(x)
        centres, _, log_weights = x[self.size : -1].reshape(3, -1)
        typical = self.pivot + shift + scale * (special.softmax(log_weights) @ centres)
        precision = self.seen.information(np.clip(typical, -300, 300)) * scale**2
        logs = np.log(np.maximum(precision, 1e-300))
        level = np.rint(np.clip(logs - np.median(logs), -12, 12) / _LOG_STEP)
        # In τ's units, the scores' law depends on nothing but the precision.
        stacked = np.vstack([scores.predictors[0] * scale, scores.predictors[1:], scores.law])
        total, own, p = np.zeros((x.size, x.size)), np.empty((3, scale.size)), len(self.design)
        for rows in (np.flatnonzero(level == each) for each in np.unique(level)):
            some, counts, design = stacked[:, rows], self.counts[rows], self.design[:, rows]
            mean = (some * counts) @ some.T / counts.sum()
            columns = np.vstack([design / scale[rows], design, np.ones(rows.size)])
            place = np.r_[0 : 2 * p, p : 2 * p, np.full(len(scores.law), 2 * p)]
            kind = np.r_[np.repeat([0, 1, 2], p), 3 : len(stacked)]
            total += ((columns * counts) @ columns.T)[place][:, place] * mean[kind][:, kind]
            own[:, rows] = mean.diagonal()[:3, None] * counts
        own[0] /= scale**2
        return total, own


def quantiles(values: Vector, counts: Vector, levels: list[float] | np.ndarray) -> np.ndarray:
    return np.quantile(values, levels, weights=counts, method="inverted_cdf")
