"""The projected solver alone, on the problems behind Ignatiadis and Wager's intervals."""

import numpy as np
import pytest

import jaxeb as eb
from jaxeb.kernels.conic.problems import Minimax, Ratio
from jaxeb.kernels.conic.projected import Projected
from tests.kernels import conic_cases as cases


def bichsel(read):
    claims = eb.PoissonSample(np.arange(7), counts=[103704, 14075, 1766, 255, 45, 6, 2])
    targets = [eb.PosteriorMean(eb.PoissonSample(np.arange(5)))]
    return claims, eb.DiscretePriors(np.linspace(0, 5, 501)), eb.ChiSquared(np.arange(5)), targets


def prostate(read):
    data, at = eb.NormalSample(read("data/prostate.csv").z), eb.NormalSample(np.linspace(-3, 3, 11))
    priors = eb.NormalLocationMixtures(np.linspace(-3, 3, 121), scale=0.25)
    targets = [eb.PosteriorMean(at), eb.PosteriorProbability(at, lower=0.0)]
    return data, priors, eb.DensityBand(-3, 3), targets


@pytest.mark.parametrize("study", [bichsel, prostate])
def test_projected_closes_nine_in_ten(study, shared_table):
    data, priors, localization, targets = study(shared_table)
    cells = eb.summarize(data, bins=localization.bins).cells(priors)
    constraint = localization.constraint(cells, 0.05)
    region, _ = cases.region_of(constraint)
    values, log_weights = np.concatenate([target.ratio(priors) for target in targets], axis=1)
    weights = np.exp(log_weights - log_weights.max(1, keepdims=True))
    case = cases.Case(constraint, region, values, weights, None, None, None, None)
    ranges, range_gaps = cases.solve(case, Ratio, Projected(), 1e-3)

    rng, probabilities = np.random.default_rng(0), np.asarray(cells.probabilities[0])
    probabilities = probabilities[probabilities.max(1) > 0]
    marginal = probabilities @ region.centre[: priors.size]
    inside = rng.uniform(-ranges.bound[:, 1:], ranges.bound[:, :1])
    case = case._replace(
        functionals=(values - inside) * weights,
        design=cases.design_of(probabilities, marginal, float(cells.n), 24),
        prices=0.3 * 10 ** rng.random(len(values)),
    )
    _, minimax_gaps = cases.solve(case, Minimax, Projected(), 1e-3)
    assert np.mean(range_gaps <= 1e-3) >= 0.9
    assert np.mean(minimax_gaps <= 1e-3) >= 0.9
