"""Ratios over a band: one HiGHS model, Dinkelbach's iteration, and the basis kept throughout."""

import highspy
import numpy as np
from scipy.sparse import csr_array

from jaxeb.kernels.sets import Band, HalfSpaces

from . import Optima

_MOST_ROUNDS = 100


def _model(band: Band | HalfSpaces) -> highspy.Highs:
    matrix, least, most = np.asarray(band.matrix), 0.0, np.inf
    if isinstance(band, Band):
        # In half-widths, so that the solver's tolerance means the same for every n.
        _, centre, radius = map(np.asarray, band)
        matrix, least, most = (matrix - centre[:, None]) / radius[:, None], -1.0, 1.0
    size = matrix.shape[1]
    rows = csr_array(np.vstack([matrix, np.ones(size)]))
    lower, upper = (np.append(np.full(len(matrix), end), 1.0) for end in (least, most))
    model = highspy.Highs()
    model.silent()
    # It can stall for minutes in the search for a first member.
    model.setOptionValue("simplex_iteration_limit", 10 * sum(rows.shape))
    model.addVars(size, np.zeros(size), np.full(size, np.inf))
    model.addRows(len(upper), lower, upper, rows.nnz, rows.indptr, rows.indices, rows.data)
    model.changeObjectiveSense(highspy.ObjSense.kMaximize)
    return model


def largest_ratios(
    band: Band | HalfSpaces, values: np.ndarray, weights: np.ndarray, tol: float = 1e-9
) -> Optima:
    """The largest Σ w·weights·values / Σ w·weights, for each row of `values` and `weights`.

    Neighbouring rows should be alike, so that each starts from a good basis. A row is done
    once a round gains less than `tol` times the spread of its values.
    """
    model, size = _model(band), values.shape[1]
    columns = np.arange(size, dtype=np.int32)

    def maximiser(objective: np.ndarray) -> np.ndarray:
        model.changeColsCost(size, columns, objective / (np.abs(objective).max() or 1.0))
        model.run()
        if model.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return np.full(size, np.nan)
        return np.maximum(model.getSolution().col_value, 0)

    prior, optima = maximiser(np.zeros(size)), []
    for value, weight in zip(values, weights, strict=True):
        mass = weight @ prior
        best = Optima((weight * value) @ prior / mass if mass > 0 else value.min(), prior)
        for _ in range(_MOST_ROUNDS):
            prior = maximiser((value - best.value) * weight)
            mass = weight @ prior
            if np.isnan(mass):
                best = Optima(mass, prior)
            if (
                not mass > 0
                or (weight * (value - best.value)) @ prior <= tol * np.ptp(value) * mass
            ):
                break
            best = Optima((weight * value) @ prior / mass, prior)
        optima.append(best)
    return Optima.stack(optima)
