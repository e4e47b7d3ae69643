"""The power of two-sided z-tests, over all the studies of a field."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxeb.core.arrays import Condition, as_floats, positive
from jaxeb.kernels.quadrature import bisect
from jaxeb.kernels.special import normal_cdf
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.priors import PriorClass
from jaxeb.priors.distribution import Values
from jaxeb.targets.arguments import column, event, interval_rules, probability
from jaxeb.targets.linear import LinearTarget
from jaxeb.targets.replication import critical_value, estimate_within

# This many standard errors past the critical value, the power is 1 to rounding.
_SURE = 9.0


class MeanPower(LinearTarget):
    """The share of studies with standard error `se` that are significant at level `alpha`."""

    se: Numbers
    alpha: Numbers
    label = "E[power]"

    def __init__(self, se: Any = 1.0, alpha: Any = 0.05):
        self.se, self.alpha = as_floats(se, "se"), as_floats(alpha, "alpha")

    def _rules(self) -> list[Condition]:
        return [positive("se", self.se), probability("alpha", self.alpha)]

    def _values(self, priors: PriorClass) -> Values:
        critical = critical_value(self.alpha)
        return 1 - estimate_within(priors.components(), jnp.zeros(()), critical, column(self.se))


class PowerShare(LinearTarget):
    """P(lower ≤ power ≤ upper), for studies with standard error `se` tested at level `alpha`."""

    lower: Numbers
    upper: Numbers
    se: Numbers
    alpha: Numbers

    def __init__(self, lower: Any = 0.0, upper: Any = 1.0, *, se: Any = 1.0, alpha: Any = 0.05):
        self.lower, self.upper = as_floats(lower, "lower"), as_floats(upper, "upper")
        self.se, self.alpha = as_floats(se, "se"), as_floats(alpha, "alpha")

    @property
    def label(self) -> str:
        return f"P({event('power', self.lower, self.upper)})"

    def _rules(self) -> list[Condition]:
        ends = [
            Condition(name, "be a power, from 0 to 1", lambda x: (x >= 0) & (x <= 1), (end,))
            for name, end in (("lower", self.lower), ("upper", self.upper))
        ]
        others = [positive("se", self.se), probability("alpha", self.alpha)]
        return [*ends, *interval_rules(self.lower, self.upper), *others]

    def _values(self, priors: PriorClass) -> Values:
        def between(lower: Values, upper: Values) -> Values:
            return jnp.exp(priors.components().log_probability(lower, upper, priors.slack()))

        near, far = self._effect(self.lower), self._effect(self.upper)
        share = jnp.where(near == 0, between(-far, far), between(near, far) + between(-far, -near))
        return jnp.where(column(self.upper < self.alpha), 0.0, jnp.minimum(share, 1.0))

    def _effect(self, power: Numbers) -> Values:
        """The |μ| that has this power: 0 up to alpha, and inf at 1."""
        critical = critical_value(self.alpha)
        least, most = column(power <= self.alpha), column(power >= 1)

        def excess(signal: Values) -> Values:
            return normal_cdf(signal - critical) + normal_cdf(-signal - critical) - column(power)

        reach = critical + _SURE
        root = jax.lax.stop_gradient(bisect(lambda x: excess(x) < 0, 0 * reach, reach, steps=55)[1])
        # One Newton step carries the implicit derivative.
        miss, slope = jax.jvp(excess, (root,), (jnp.ones_like(root),))
        slope = jax.lax.stop_gradient(jnp.where(least | most | (slope <= 0), 1.0, slope))
        signal = root - (miss - jax.lax.stop_gradient(miss)) / slope
        return jnp.where(least, 0.0, jnp.where(most, jnp.inf, signal * column(self.se)))
