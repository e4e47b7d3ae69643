"""Where a command's table and pictures go."""

import contextlib
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxeb.cli.messages import note, working
from jaxeb.plots.style import SIZE, Axes

if TYPE_CHECKING:
    from jaxeb.files import Table


def check_outputs(
    source: Path | None, out: Path | None, *pictures: Path | None, rows: int = 0
) -> None:
    from jaxeb.files import STANDARD, check_output

    drawn = [path for path in pictures if path is not None]
    if len({path.resolve() for path in drawn}) < len(drawn):
        raise ValueError("Give each picture a file of its own.")
    if out == STANDARD:
        # The table has standard output to itself, until the command ends.
        sys.stdout = sys.stderr
    elif out is not None:
        check_output(out, source, rows=rows)
    for path in drawn:
        check_output(path, source, picture=True)


def save_table(path: Path, columns: Mapping[str, np.ndarray], beside: "Table | None") -> None:
    """Write the columns, alone or to the right of the input's. A NaN becomes an empty cell."""
    import pyarrow as pa

    from jaxeb.files import write_table

    arrays = {}
    for name, column in columns.items():
        free = name if beside is None else beside.free_name(name)
        if free != name:
            note(f"The input has a column {name!r}, so the result's is named {free!r}.")
        arrays[free] = pa.array(column, from_pandas=True)
    with working(f"Writing {path.name}"), contextlib.suppress(BrokenPipeError):
        write_table(path, [pa.record_batch(arrays)] if beside is None else beside.joined(arrays))
    print(f"Wrote {path}", file=sys.stderr)


def save_picture(path: Path, panels: Sequence[Callable[[Axes], Any]]) -> None:
    from matplotlib.figure import Figure

    from jaxeb.files import replacing

    rows, columns = math.ceil(len(panels) / 2), min(len(panels), 2)
    figure = Figure((SIZE[0] * columns, SIZE[1] * rows), layout="constrained")
    for place, draw in enumerate(panels, 1):
        draw(figure.add_subplot(rows, columns, place))
    with replacing(path) as draft:
        figure.savefig(draft, dpi=150)
    print(f"Wrote {path}", file=sys.stderr)
