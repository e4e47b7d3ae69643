"""The look that all plots share. Matplotlib is slow to import, so it is imported on use."""

import textwrap
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
else:
    Axes = Any

SIZE = (7.0, 4.5)
_TITLE_WIDTH, _CAPTION_WIDTH = 60, 90
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")


def colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def tint(number: int) -> tuple[float, ...]:
    """A pale, opaque version of `colour`."""
    return tuple(1 - 0.27 * (1 - part / 255) for part in bytes.fromhex(colour(number)[1:]))


def canvas(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=SIZE, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="0.92")
    ax.set_axisbelow(True)
    return ax


def finish(ax: Axes, title: str, x: str, y: str, note: str = "") -> Axes:
    """Label the axes. Names may come from users, so a $ in them is not mathematics."""
    lines = textwrap.wrap(note, _CAPTION_WIDTH)
    title = textwrap.fill(title, _TITLE_WIDTH)
    ax.set_title(title, loc="left", pad=9 + 10 * len(lines), parse_math=False)
    caption = ax.annotate("\n".join(lines), (0, 1), (0, 7), "axes fraction", "offset points")
    caption.set(color="0.4", fontsize=8, parse_math=False, in_layout=False)
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    if ax.get_legend_handles_labels()[0]:
        legend = ax.legend(loc="best", fontsize=8.5, framealpha=0.85, edgecolor="none")
        for text in legend.get_texts():
            text.set_parse_math(False)
    return ax


def whole_ticks(ax: Axes) -> None:
    from matplotlib.ticker import MaxNLocator

    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
