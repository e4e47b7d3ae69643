"""What a result says about itself."""

import enum


class Status(enum.IntEnum):
    """The state of one solve. Results hold these as integer arrays."""

    OK = 0
    """Certified to the tolerance asked for."""
    LOOSE = 1
    """Valid, but wider than the tolerance asks."""
    EMPTY = 2
    """The data reject every prior in the class. The ends are NaN."""
    INVALID = 3
    """Bad values were seen under a transform. The ends are NaN."""
