"""Turning user input into arrays, and checks that stay cheap at 1e8 rows."""

import functools
import operator
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core.checks import require
from jaxeb.kernels.staging.compiling import is_staged
from jaxeb.kernels.staging.tracing import Numbers, is_traced, known_on_host, namespace
from jaxeb.kernels.staging.tuning import tuning

Module = TypeVar("Module")

_BLOCK = 1 << 16


def as_numbers(value: Any, name: str) -> Numbers:
    """`value` as an array of real numbers: NumPy unless it is JAX's, and never a needless copy."""
    if isinstance(value, list | tuple) and is_traced(value):
        value = jnp.asarray(value)
    if np.ma.isMaskedArray(value):
        value = np.ma.filled(np.ma.asarray(value, float), np.nan)
    try:
        array = value if isinstance(value, jax.Array) else np.asarray(value)
        if array.dtype == object and (pd := sys.modules.get("pandas")):
            array = np.where(pd.isna(array), np.nan, array)
        if array.dtype.kind in "OUST":
            array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}.") from None
    if array.dtype.kind in "cmM":
        raise ValueError(f"{name} must hold real numbers; got {array.dtype}.")
    return array.astype(np.int8) if array.dtype == bool else array


def as_columns(*values: Any) -> list[Any]:
    """A data frame of one column is that column, where it stands beside one."""
    shapes = [getattr(v, "shape", (len(v),) if isinstance(v, list | tuple) else ()) for v in values]
    return [
        np.asarray(value)[:, 0]
        if hasattr(value, "columns") and shape[1:] == (1,) and shape[:1] in shapes
        else value
        for value, shape in zip(values, shapes, strict=True)
    ]


def as_floats(value: Any, name: str) -> Numbers:
    """`as_numbers`, in float64."""
    array = as_numbers(value, name)
    return array if array.dtype == np.float64 else array.astype(np.float64)


def unchecked(kind: type[Module], fields: Mapping[str, Any]) -> Module:
    """A module with these fields, made without its constructor's conversions and checks."""
    module = object.__new__(kind)
    vars(module).update(fields)
    return module


def stays_on_device(tree: Any) -> bool:
    """Whether `tree` holds a known array of JAX's that is too large to fetch."""
    arrays = (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array))
    return any(not is_traced(array) and array.size > tuning().host_rows for array in arrays)


def known_in_place(array: Any) -> Any:
    """`known_on_host`, except that outside transforms a large array stays on its device."""
    stays = stays_on_device(array) and array.is_fully_addressable and not is_staged()
    return array if stays else known_on_host(array)


def missing_if_void(z: Numbers, amount: Numbers) -> Numbers:
    """NaN in the rows where both z and `amount` are 0, such as 0 of 0 trials: they say nothing."""
    known = known_in_place(amount)
    if known is None or known.ndim == 0 or known.all():
        return z
    common_shape(z=z, noise=amount)
    return namespace(z, known).where((z == 0) & (known == 0), np.nan, z)


def common_shape(**arrays: Any) -> tuple[int, ...]:
    """The broadcast shape of the named arrays, or an error that gives each one's shape."""
    try:
        return np.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError:
        shapes = " and ".join(f"{name} has shape {a.shape}" for name, a in arrays.items())
        raise ValueError(f"Shapes do not broadcast: {shapes}.") from None


class Condition(NamedTuple):
    """An elementwise condition on an argument, for both the error and the validity flag."""

    name: str
    wording: str
    holds: Callable[..., Any]
    arrays: tuple[Numbers, ...]

    def flag(self) -> Numbers:
        return self.holds(*self.arrays)

    def enforce(self, unless_nan: tuple[Numbers, ...] = ()) -> None:
        """Raise if known values break the rule, in a row with no NaN in `unless_nan`."""
        arrays = [array for array in map(known_in_place, self.arrays) if array is not None]
        if len(arrays) < len(self.arrays) or _everywhere(self.holds, arrays):
            return
        per_row = any(array.ndim for array in arrays)
        known = [known_in_place(mark) for mark in unless_nan if per_row or mark.ndim == 0]
        marks = [mark for mark in known if mark is not None]

        def excused(*values: Numbers) -> Numbers:
            gaps = map(namespace(values).isnan, values[len(arrays) :])
            return functools.reduce(operator.or_, gaps, self.holds(*values[: len(arrays)]))

        if not _everywhere(excused, arrays + marks):
            with np.errstate(invalid="ignore"):
                require(excused(*arrays, *marks), arrays[0], self.name, self.wording)


def _everywhere(holds: Callable[..., Any], arrays: list[Numbers]) -> bool:
    """On the host it goes in blocks, so that temporaries stay in the cache."""
    if namespace(arrays) is jnp:
        return bool(holds(*arrays).all())
    blocks = np.nditer(arrays, ["external_loop", "buffered", "zerosize_ok"], buffersize=_BLOCK)
    with np.errstate(invalid="ignore"):
        return all(holds(*b if len(arrays) > 1 else [b]).all() for b in blocks)


def finite(name: str, array: Numbers) -> Condition:
    return Condition(name, "be finite", lambda x: namespace(x).isfinite(x), (array,))


def positive(name: str, array: Numbers) -> Condition:
    return Condition(name, "be positive and finite", lambda x: (x > 0) & (x < np.inf), (array,))


def non_negative(name: str, array: Numbers) -> Condition:
    return Condition(
        name, "be non-negative and finite", lambda x: (x >= 0) & (x < np.inf), (array,)
    )


def whole(name: str, array: Numbers) -> Condition:
    return Condition(name, "be whole numbers", lambda x: namespace(x).floor(x) == x, (array,))
