"""The saved file: one gzipped JSON document, whose checksum shows damage."""

import gzip
import json
import os
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxeb.alternatives import LogSpline, Pensky, Robbins
from jaxeb.analysis import Analysis
from jaxeb.core.checks import require_x64
from jaxeb.kernels.staging.tracing import is_traced
from jaxeb.methods import Method
from jaxeb.mixture.fit import Fit
from jaxeb.priors import Prior
from jaxeb.storage.records import AnalysisRecord
from jaxeb.storage.schema import VERSION, decode, encode
from jaxeb.summary import Summary

Storable = Analysis | Fit | Prior | Summary

_START = b'{"format":"jaxeb",'
_MOST_BYTES = 1 << 26
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


class Contents(NamedTuple):
    """`columns` says how the command line read the data, if that is what saved the file."""

    value: AnalysisRecord | Fit | Prior | Summary
    columns: dict[str, Any] | None


def save(path: str | os.PathLike, value: Storable) -> None:
    """Write an analysis, a fit, a prior or a summary. The file is replaced whole or not at all."""
    write(Path(path), value)


def load(path: str | os.PathLike, **options: Any) -> Any:
    """Read what `save` wrote. Nothing named in the file is imported or run.

    An analysis is prepared again from its summary. `options`, such as `level`, `tol` or `mesh`,
    are those of `prepare`, and take the place of the saved ones.
    """
    value = read(Path(path)).value
    if isinstance(value, AnalysisRecord):
        return value.prepare(**options)
    if options:
        raise ValueError(f"{path} holds a {type(value).__name__}, which takes no {min(options)}.")
    return value


def _require_no_rows(method: Method, equal_noise: bool) -> None:
    """Refuse a method that a summary is not enough for."""
    if isinstance(method, Robbins | Pensky) or (isinstance(method, LogSpline) and not equal_noise):
        raise ValueError(
            f"Cannot save an analysis by {type(method).__name__}: for these data it needs the raw "
            "rows, and a saved analysis keeps only their summary."
        )


def write(path: Path, value: Storable, columns: dict[str, Any] | None = None) -> None:
    from jaxeb.files import check_place, replacing

    require_x64()
    kind = type(value).__name__
    if not isinstance(value, Storable):
        advice = ": save its .prior" if isinstance(getattr(value, "prior", None), Prior) else ""
        raise ValueError(
            f"save takes an Analysis, a Fit, a Prior or a Summary; got {kind}{advice}."
        )
    if is_traced(value):
        raise ValueError(f"Cannot save inside jit, vmap or grad: return the {kind} first.")
    if np.ndim(_one_number(value)):
        raise ValueError(f"Cannot save a batch from vmap: pick one {kind} out of it.")
    if isinstance(value, Analysis) and value.summary is not None:
        _require_no_rows(value.method, value.summary.equal_noise)
    check_place(path)
    try:
        document = {"format": "jaxeb", "version": VERSION, "columns": columns}
        text = json.dumps(document | {"value": encode(value)}, separators=(",", ":")).encode()
        # What could not be read back must not replace a good file.
        _contents(_parsed(text))
    except ValueError as error:
        raise ValueError(f"Cannot save this {kind}: {str(error).rstrip('.')}.") from None
    with replacing(path) as draft:
        draft.write_bytes(gzip.compress(text, mtime=0))


def read(path: Path) -> Contents:
    require_x64()
    try:
        text = _text(path)
        document = _parsed(text) if text else None
        if document is not None and document["version"] <= VERSION:
            return _contents(document)
    except (EOFError, gzip.BadGzipFile, zlib.error, *_MALFORMED) as error:
        raise ValueError(f"{path} is damaged: {str(error).rstrip('.')}.") from None
    if document is None:
        raise ValueError(f"{path} is not a file that jaxeb saved.")
    raise ValueError(
        f"{path} has version {document['version']} of the format, and this jaxeb reads up to "
        f"version {VERSION}: upgrade jaxeb."
    )


def _text(path: Path) -> bytes | None:
    """The document, or None for a file of another kind."""
    with path.open("rb") as file:
        if not file.peek(2).startswith(b"\x1f\x8b"):
            return None
        with gzip.open(file) as stream:
            start = stream.read(len(_START))
            return start + stream.read(_MOST_BYTES) if start == _START else None


def _parsed(text: bytes) -> dict[str, Any]:
    if len(text) > _MOST_BYTES:
        raise ValueError(f"it holds more than the limit of {_MOST_BYTES >> 20} MB of text")
    return json.loads(text)


def _contents(document: dict[str, Any]) -> Contents:
    value = decode(document["value"], document["version"])
    if not isinstance(value, AnalysisRecord | Fit | Prior | Summary):
        raise ValueError("it holds no analysis, fit, prior or summary")
    columns = document["columns"]
    if columns is not None:
        columns = {"family": str(columns["family"]), "noise": [*map(str, columns["noise"])]}
        if document["version"] == 1 and columns["family"] == "student":
            columns["family"] = "known-scale"
    return Contents(value, columns)


def _one_number(value: Storable) -> Any:
    """A scalar, unless `vmap` made the value."""
    if isinstance(value, Analysis):
        return value.level
    if isinstance(value, Summary):
        return value.tally.valid
    return value.status if isinstance(value, Fit) else np.sum(value.weights, axis=-1)
