"""What an analysis returns."""

import equinox as eqx
from jaxtyping import Array, Float, Int

from jaxeb.priors import PriorClass
from jaxeb.targets import Target


class ConfidenceInterval(eqx.Module):
    """Intervals for a target. The first five attributes have the target's shape.

    Attributes:
        estimate: a point estimate inside the interval.
        gap: how much a perfect solve might have taken off either end, as a share of the width.
        status: values of `Status`. The numbers are NaN where it is `EMPTY` or `INVALID`.
        guarantee: the sense in which the intervals have their level.
    """

    lower: Float[Array, "*shape"]
    upper: Float[Array, "*shape"]
    estimate: Float[Array, "*shape"]
    gap: Float[Array, "*shape"]
    status: Int[Array, "*shape"]
    level: Float[Array, ""]
    target: Target
    priors: PriorClass
    method: str = eqx.field(static=True)
    guarantee: str = eqx.field(static=True)


class Modulus(eqx.Module):
    """The modulus of continuity of a linear target, and the affine estimator that it implies.

    Attributes:
        omega: a certified upper bound on how far the target differs between two priors of the
            pilot set whose marginals are within `delta`.
        slope: the derivative of `omega` in `delta`, which is also the estimator's `se`.
        max_bias: the estimator's certified worst bias.
        gap: how far `omega` may be above the true modulus, as a share of it.
        weights: the hardest pair of priors. The first has the larger target.
    """

    omega: Float[Array, "*shape"]
    slope: Float[Array, "*shape"]
    max_bias: Float[Array, "*shape"]
    se: Float[Array, "*shape"]
    gap: Float[Array, "*shape"]
    status: Int[Array, "*shape"]
    delta: Float[Array, "*shape"]
    target: Target
    priors: PriorClass
    weights: Float[Array, "*shape 2 components"]
