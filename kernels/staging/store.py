"""A private folder of compiled programs. Whatever is wrong with it costs only time."""

import contextlib
import hashlib
import os
import re
import tempfile
import zlib
from pathlib import Path

import platformdirs

_MEGABYTES = "500"
# An entry, or one that a process is writing or was killed in writing.
_ENTRY = re.compile(r"[0-9a-f]{64}(\.\w+)?")


def folder() -> Path | None:
    """None if the cache is off or cannot be made, or if another user could put code in it."""
    if not _limit():
        return None
    root = os.environ.get("JAXEB_CACHE_DIR") or platformdirs.user_cache_dir("jaxeb")
    path = Path(os.path.expanduser(root), "programs")
    try:
        path.mkdir(0o700, parents=True, exist_ok=True)
        return path if _is_private(path.stat()) else None
    except OSError:
        return None


def read(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, packed = file.read(32), file.read()
    except OSError:
        return None
    if checksum != _checksum(path, packed):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return zlib.decompress(packed)


def write(path: Path, content: bytes) -> None:
    """Add or replace an entry in one step, and drop the least recently used beyond the limit."""
    packed = zlib.compress(content, 1)
    with contextlib.suppress(OSError):
        descriptor, partial = tempfile.mkstemp(prefix=f"{path.name}.", dir=path.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(path, packed) + packed)
            os.replace(partial, path)
        finally:
            Path(partial).unlink(missing_ok=True)
        _trim(path.parent)


def _trim(directory: Path) -> None:
    entries = []
    for path in directory.iterdir():
        # Another process may be trimming too.
        with contextlib.suppress(FileNotFoundError):
            if _ENTRY.fullmatch(path.name):
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
    room = _limit()
    for _, size, path in sorted(entries, reverse=True):
        if (room := room - size) < 0:
            path.unlink(missing_ok=True)


def _limit() -> int:
    megabytes = os.environ.get("JAXEB_CACHE_MB") or _MEGABYTES
    if not megabytes.isdecimal():
        raise ValueError(
            f"JAXEB_CACHE_MB must be a whole number, or 0 for no cache; got {megabytes!r}."
        )
    return int(megabytes) * 10**6


def _is_private(status: os.stat_result) -> bool:
    # On Windows the user's own folders are private, and these fields mean nothing.
    return os.name == "nt" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _checksum(path: Path, packed: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + packed).digest()
