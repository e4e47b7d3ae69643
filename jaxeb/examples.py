"""Two published data sets that are small enough to ship."""

import numpy as np

from jaxeb.families import BinomialSample, PoissonSample


def bichsel() -> PoissonSample:
    """Claims in 1961 on 119,853 Swiss motor policies (Bichsel 1964)."""
    policies = np.array([103704, 14075, 1766, 255, 45, 6, 2])
    return PoissonSample(np.arange(policies.size), counts=policies)


def lord_cressie() -> BinomialSample:
    """Scores of 12,990 students on a test of 20 items (Lord and Cressie 1975)."""
    up_to_ten = [2, 12, 27, 98, 226, 471, 696, 1052, 1235, 1409, 1550]
    above_ten = [1443, 1203, 1001, 776, 622, 424, 319, 220, 141, 63]
    return BinomialSample(np.arange(21), 20, counts=np.array(up_to_ten + above_ten))
