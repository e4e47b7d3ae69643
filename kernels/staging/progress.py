"""Progress bars for long work on a terminal."""

import functools
import sys
from collections.abc import Iterable
from typing import Any, TypeVar

Step = TypeVar("Step")


def track(steps: Iterable[Step], total: int, description: str) -> Iterable[Step]:
    """The steps, with a bar on a terminal if they are many."""
    if total < 16 or not sys.stderr.isatty():
        return steps
    from rich import progress

    return progress.track(steps, description, total, console=terminal(), transient=True)


@functools.cache
def terminal() -> Any:
    """The one console on which bars and spinners are drawn, so that they can be nested."""
    from rich.console import Console

    return Console(stderr=True)
