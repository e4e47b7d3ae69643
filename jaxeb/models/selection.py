"""How selection tilts the weights of a prior."""

from typing import Any

from jaxtyping import Array, Float

from jaxeb.priors import PriorClass


def log_selection(data: Any, priors: PriorClass) -> Float[Array, " K"] | None:
    """The log probability that a unit of each component is seen; None if every unit is."""
    return None
