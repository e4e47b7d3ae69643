"""The `jaxeb` command."""

import atexit
import contextlib
import gc
import io
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import typer

from jaxeb.cli.intervals import intervals
from jaxeb.cli.messages import Unheeded, note
from jaxeb.cli.shrink import shrink

app = typer.Typer(
    help="Nonparametric empirical Bayes with certified confidence intervals.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command(no_args_is_help=True)(intervals)
app.command(no_args_is_help=True)(shrink)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Bad input ends it with one message and a status of 1."""
    # Tracing makes many objects that live on, and the collector would pass over them repeatedly.
    gc.freeze()
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    jax.config.update("jax_enable_x64", True)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Headings have Greek letters, which not every terminal's encoding has.
        sys.stdout.reconfigure(errors="replace")
    # Unlike the default, an exit removes the draft of a file that is being written.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    said = set()

    def say_once(message: Any, *_: Any) -> None:
        if str(message) not in said:
            said.add(str(message))
            note(str(message))

    with (
        warnings.catch_warnings(),
        contextlib.redirect_stdout(Unheeded(sys.stdout)),
        contextlib.redirect_stderr(Unheeded(sys.stderr)),
    ):
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = say_once  # type: ignore[assignment]
        try:
            app(arguments, prog_name="jaxeb")
        except (ValueError, OSError, MemoryError) as error:
            print(f"Error: {str(error) or 'out of memory.'}", file=sys.stderr)
            raise SystemExit(1) from None
