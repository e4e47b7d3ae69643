"""Where a computation runs, which need not be JAX's default backend."""

import contextlib
import os
from typing import Any

import jax
from jax.sharding import SingleDeviceSharding
from jaxtyping import PyTree


def cores() -> int:
    """Those that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_device() -> Any:
    """The device for work on arrays that are committed to none."""
    chosen = jax.default_device.value
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def on_cpu() -> bool:
    return default_device().platform == "cpu"


def placements(arrays: PyTree) -> frozenset[jax.sharding.Sharding]:
    """Where those of the arrays are that JAX will not move."""
    return frozenset(
        leaf.sharding
        for leaf in jax.tree.leaves(arrays)
        if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer) and leaf.committed
    )


def is_one_device(places: frozenset[jax.sharding.Sharding]) -> bool:
    return len(places) <= 1 and all(isinstance(place, SingleDeviceSharding) for place in places)


def beside(places: frozenset[jax.sharding.Sharding]) -> contextlib.AbstractContextManager:
    """Make a device that holds the arrays the default, so that work is sized for it."""
    devices: set[Any] = {device for place in places for device in place.addressable_devices}
    if not devices or default_device() in devices:
        return contextlib.nullcontext()
    return jax.default_device(min(devices, key=lambda device: device.id))
