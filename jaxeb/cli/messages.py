"""What a command says beside its result."""

import contextlib
import re
import sys
from collections.abc import Iterator


def note(text: str) -> None:
    print(f"Note: {text}", file=sys.stderr)


@contextlib.contextmanager
def working(task: str) -> Iterator[None]:
    """A spinner on a terminal, for work of unknown length."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console

    with Console(stderr=True).status(task):
        yield


@contextlib.contextmanager
def counting_from_one() -> Iterator[None]:
    """The library's errors give positions in an array. In a file, the first data row is 1."""
    try:
        yield
    except ValueError as error:
        text = re.sub(r"\brow (\d+) is", lambda m: f"data row {int(m[1]) + 1:,} is", str(error))
        raise ValueError(text) from None
