"""Labels of the clusters within which units may depend on each other."""

import hashlib
import re
from typing import Any

import numpy as np

from jaxeb.kernels.staging.tracing import Numbers, namespace
from jaxeb.samples.labels import as_array, as_text, factorized

# Codes are smaller than this, so they pass through float64 unchanged.
_LIMIT = 1 << 53
MISSING = -_LIMIT


def as_clusters(given: Any) -> Numbers | None:
    """A code for each label that depends on no other, so that the chunks of a stream agree.

    A whole number is its own code, and any other label is hashed.
    """
    if given is None:
        return None
    array = as_array(given)
    if hasattr(given, "columns") and array.shape[1:] == (1,):
        array = array[:, 0]
    xp = namespace(array)
    if xp is np and (array.dtype.kind not in "biuf" or np.any(xp.abs(array) > _LIMIT)):
        try:
            places, labels = factorized(array)
        except TypeError as error:
            raise ValueError(f"clusters must hold one label for each unit: {error}.") from None
        return np.array([*map(_code, labels), MISSING])[places]
    if array.dtype.kind != "f":
        whole = array.astype(np.int64, copy=False)
        return whole if xp is np else xp.where(xp.abs(whole) > _LIMIT, whole % _LIMIT, whole)
    array = array.astype(float, copy=False)
    is_whole = (array == xp.floor(array)) & (xp.abs(array) <= _LIMIT)
    codes = xp.where(is_whole, xp.where(is_whole, array, 0).astype(np.int64), _of_bits(array))
    return xp.where(xp.isnan(array), MISSING, codes)


def _of_bits(values: Numbers) -> Numbers:
    bits = values.view(np.int64)
    return (bits ^ (bits >> 53)) % _LIMIT


def _code(label: object) -> int:
    """A reader may give the same label as a number in one chunk, and as text in another."""
    text = as_text(label)
    if re.fullmatch(r"0|-?[1-9]\d{0,15}", text) and abs(int(text)) <= _LIMIT:
        return int(text)
    if re.fullmatch(r"-?\d+\.\d+", text) and repr(float(text)) == text:
        return int(np.asarray(as_clusters(float(text))))
    if not text.strip():
        return MISSING
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) % _LIMIT
