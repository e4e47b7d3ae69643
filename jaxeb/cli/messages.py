"""What a command says beside its result."""

import contextlib
import re
import sys
from collections.abc import Iterator

from jaxeb.display import terminal


def note(text: str) -> None:
    print(f"Note: {text}", file=sys.stderr)


@contextlib.contextmanager
def working(task: str) -> Iterator[None]:
    """A spinner on a terminal, for work of unknown length."""
    with terminal().status(task) if sys.stderr.isatty() else contextlib.nullcontext():
        yield


@contextlib.contextmanager
def counting_from_one() -> Iterator[None]:
    """The library's errors give positions in an array. In a file, the first data row is 1."""
    try:
        yield
    except ValueError as error:
        text = re.sub(r"\brow (\d+) is", lambda m: f"data row {int(m[1]) + 1:,} is", str(error))
        raise ValueError(text) from None
