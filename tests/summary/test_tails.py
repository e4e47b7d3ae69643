import jax
import numpy as np
from numpy.testing import assert_allclose

import jaxeb as eb
from jaxeb.summary.tails import summary_tails


def test_a_summarys_tails_hold_just_the_units_beyond_their_cuts():
    z = np.random.default_rng(0).normal(size=1000)
    z[:80] = 12
    summary = eb.summarize(eb.NormalSample(z))
    for rows, lower, upper in summary_tails(summary), jax.jit(summary_tails)(summary):
        found = [rows.counts[rows.z <= lower].sum(), rows.counts[rows.z > upper].sum()]
        assert_allclose(found, [np.sum(z <= lower), np.sum(z > upper)])
        assert found[0] > 0 and found[1] >= 79.9
