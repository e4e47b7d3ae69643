"""Many targets in bounded memory, with few compilations."""

from jaxeb.batches.atlas import ends_by_atlas
from jaxeb.batches.chunks import chunk_size, eagerly, over_rows

__all__ = ["chunk_size", "eagerly", "ends_by_atlas", "over_rows"]
