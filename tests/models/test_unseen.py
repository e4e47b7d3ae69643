"""Selection under which each unit has its own chance of being seen."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import jaxeb as eb
from jaxeb.cli.source import Source
from jaxeb.mixture.model import MixtureModel

POINTS, TRUTH = eb.DiscretePriors([0.0, 2.0, 5.0]), np.array([0.7, 0.2, 0.1])


def simulated(units):
    rng = np.random.default_rng(0)
    se = np.exp(rng.uniform(-0.7, 0.7, units))
    z = rng.normal(rng.choice(POINTS.support, units, p=TRUTH), se)
    return z[abs(z) >= 2 * se], se[abs(z) >= 2 * se]


def hits(z, se, **more):
    return eb.SelectedSample(eb.NormalSample(z, se, **more), 2, absolute=True, standardized=True)


def chances(se):
    ratio = POINTS.support / se[:, None]
    return stats.norm.sf(2 - ratio) + stats.norm.sf(2 + ratio)


def test_the_npmle_and_its_derivative_match_a_direct_maximum():
    z, se = simulated(1000)
    density, seen = stats.norm.pdf(z[:, None], POINTS.support, se[:, None]), chances(se)

    def direct(counts):
        def slope(x):
            w = special.softmax(np.append(0, x))
            return (counts / (density @ w) @ density - counts / (seen @ w) @ seen)[1:]

        return special.softmax(np.append(0, optimize.fsolve(slope, np.log(TRUTH[1:] / 0.7))))

    def fitted(counts):
        fit = eb.npmle(hits(z, se, counts=counts), POINTS)
        return fit.prior.weights, fit.log_likelihood, fit.gap

    ones, move = np.ones(z.size), 1.0 * (z > 3)
    (weights, log_likelihood, gap), (slopes, *_) = jax.jvp(fitted, (ones,), (move,))
    expected = direct(ones)
    assert_allclose(weights, expected, rtol=1e-5)
    assert_allclose(log_likelihood, np.log(density @ expected / (seen @ expected)).sum())
    assert gap < 1e-6
    assert_allclose(slopes, (direct(1 + 1e-3 * move) - direct(1 - 1e-3 * move)) / 2e-3, rtol=1e-4)


def test_cells_recover_the_unseen_units_and_leave_the_sizes_of_strata_free(tmp_path):
    eb.save(tmp_path / "s", eb.summarize(hits(*simulated(200_000))))
    model = MixtureModel.of(eb.load(tmp_path / "s"), POINTS)
    assert_allclose(model.prior(model.fit()[0].weights).weights, TRUTH, atol=0.01)
    seen = chances(np.exp(np.linspace(-0.7, 0.7, 1001))).mean(0)
    assert_allclose(np.exp(model.log_selection), seen, rtol=0.02)

    cells = jax.tree.map(np.asarray, model.cells.given_noise())
    sizes = cells.counts.sum(1, keepdims=True) / cells.n
    assert_allclose(cells.probabilities.sum(1), sizes.repeat(3, 1), atol=1e-9)
    expected = cells.probabilities @ (TRUTH * seen) / (TRUTH @ seen)
    errors = np.cumsum(cells.counts / cells.n - expected, axis=1)
    assert np.all(abs(errors) < 2 * np.sqrt(sizes / cells.n))


def test_corrected_effects_of_the_hits_agree_with_the_replicate(shared_table):
    table = shared_table("data/gwas_bmi.csv").query("abs(beta / se) > 5.45")
    data = eb.SelectedSample(eb.NormalSample(table.beta, table.se), 5.45 * table.se, absolute=True)
    raw, corrected = (
        (effects - table.beta_replicate) * np.sign(table.beta) / table.se_replicate
        for effects in (table.beta, eb.shrink(data).posterior_mean)
    )
    assert raw.mean() > 2 * raw.sem() and abs(corrected.mean()) < corrected.sem()
    assert np.mean(corrected**2) < np.mean(raw**2)


def test_ends_in_proportion_to_the_noise_are_one_rule():
    z, se = (x.astype(np.float32) for x in simulated(100))
    data = eb.SelectedSample(eb.NormalSample(z, se), 1.96 * se, absolute=True)
    assert data.standardized and data.template.lower == 1.96
    assert_allclose(data.selection().lower, 1.96 * se, rtol=1e-6)
    with pytest.raises(ValueError, match=r"ends of the selection.*row 1"):
        hits([3.0, 3.0], [1.0, 2.0])
    with pytest.raises(ValueError, match="KnownScaleStudentSample"):
        eb.npmle(eb.SelectedSample(eb.StudentSample(z, se, 4), 1.96 * se, absolute=True), POINTS)
    with pytest.raises(ValueError, match="LogSpline needs selected units to have one noise"):
        eb.prepare(data, POINTS, eb.LogSpline(1))


def test_the_command_line_selects_by_the_standard_error(tmp_path):
    (tmp_path / "z.csv").write_text("beta,se\n0.06,0.01\n-0.2,0.02\n0.1,0.05\n")
    given = {"file": tmp_path / "z.csv", "value": "beta", "noise": {"se": "se"}}
    source = Source(**dict.fromkeys(Source._fields) | given | {"selected_abs": "5.45:"})
    with pytest.raises(ValueError, match="add --standardized"):
        source.read()
    data = source._replace(standardized=True).read().data
    assert_allclose(
        [data.z, data.selection().lower], [[0.06, -0.2, np.nan], [0.0545, 0.109, 0.2725]]
    )
