"""What a command says beside its result."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from typing import Any, TextIO

from jaxeb.kernels.staging.progress import terminal


class Unheeded:
    """A stream whose reader may leave, as `head` does. The command still writes its files."""

    def __init__(self, stream: TextIO):
        self.stream = stream

    def write(self, text: str) -> int:
        try:
            self.stream.write(text)
            self.stream.flush()
        except BrokenPipeError:
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self.stream.fileno())
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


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
