"""The disk cache of compiled code.

Numba's own cache cannot serve: it misses edits to a callee, refuses generated functions, and can
run the wrong code after two concurrent writes. Here an entry is named by a hash of everything that
shaped it, carries a checksum, and appears atomically, so writers need no lock.
"""

import contextlib
import hashlib
import os
import re
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import numpy as np
import platformdirs
import scipy

from nbmlp.backends.interrupts import deferred_interrupt
from nbmlp.graph.fingerprints import fingerprint
from nbmlp.graph.scalars import Scalar

SIZE_LIMIT = 2**27  # bytes
# Called before each compilation, by the thread that needs the code.
on_compile: ContextVar[Callable[[], None]] = ContextVar("on_compile", default=lambda: None)

_PACKAGE = Path(__file__).parent.parent
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_OUR_NAMES = re.compile(r"[0-9a-f]{40}\.(kernel|\w+\.part)")
_ABANDONED_AFTER = 3600  # seconds; a younger partial file may still have its writer
_HOMELESS = "~"  # what is left unexpanded for a user with neither a home nor an account
# The variables that change Numba's output. The processor's are in each description.
_NUMBA_OPTIONS = "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DISABLE_INTEL_SVML", "DEBUGINFO"
_bytes_until_trim = 0


class CacheFile(NamedTuple):
    """An entry, or the part of one that a writer has not finished."""

    last_used: float
    n_bytes: int
    path: Path

    @property
    def is_partial(self) -> bool:
        return self.path.suffix == ".part"


def cache_directory() -> Path:
    """Return the cache's folder: ``NBMLP_CACHE_DIR``, or else the user's cache folder."""
    try:
        folder = os.environ.get("NBMLP_CACHE_DIR") or platformdirs.user_cache_dir("nbmlp")
    except RuntimeError:  # how some versions of platformdirs say that there is no home
        folder = _HOMELESS
    return Path(os.path.expanduser(folder))


def cache_files() -> list[CacheFile]:
    """List the files that are ours, least recently used first. The folder may hold others."""
    files = []
    with contextlib.suppress(OSError), os.scandir(cache_directory()) as items:
        for item in items:
            with contextlib.suppress(OSError):  # another process has just removed it
                if _OUR_NAMES.fullmatch(item.name) and item.is_file():
                    status = item.stat()
                    files.append(CacheFile(status.st_mtime, status.st_size, Path(item)))
    return sorted(files)


def _hash_toolchain() -> bytes:
    """Hash the interpreter, the libraries and the source of everything that generates code."""
    # Kernels hold the offsets of Python's and NumPy's objects, and series that SciPy has fitted.
    interpreter = sys.implementation.cache_tag, object.__basicsize__, tuple.__basicsize__
    options = [os.environ.get(f"NUMBA_{name}") for name in _NUMBA_OPTIONS]
    loaded = np.__version__, scipy.__version__
    digest = hashlib.sha256(repr((interpreter, options, loaded)).encode())
    for name in ("numba", "llvmlite"):
        digest.update(metadata.version(name).encode())
    for folder in ("graph", "backends"):
        for path in sorted((_PACKAGE / folder).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.digest()


# Taken now, as an upgrade can replace the files while this process still runs the old ones.
_TOOLCHAIN = _hash_toolchain()


def cached(description: str, build: Callable[[], bytes], scalars: Iterable[Scalar] = ()) -> bytes:
    """Return the code that `description` stands for. A missing or damaged entry is built again.

    `scalars` are the user's functions in that code. If one cannot be hashed, nothing is stored.
    """
    fingerprints = [fingerprint(scalar) for scalar in scalars]
    if any(found.opaque for found in fingerprints):
        return _compile(build)
    description += "".join(found.key for found in fingerprints)
    key = hashlib.sha256(_TOOLCHAIN + description.encode())
    path = cache_directory() / f"{key.hexdigest()[:40]}.kernel"

    def checksum(code: bytes) -> bytes:
        return hashlib.sha256(key.digest() + code).digest()

    entry = _read(path)
    if entry[:_CHECKSUM_SIZE] == checksum(code := entry[_CHECKSUM_SIZE:]):
        return code
    code = _compile(build)
    with contextlib.suppress(OSError, metadata.PackageNotFoundError):
        # The compiler is imported late, so after an upgrade its code may belong to neither version.
        if path.parts[0] != _HOMELESS and _hash_toolchain() == _TOOLCHAIN:
            _write(path, checksum(code) + code)
    return code


def _compile(build: Callable[[], bytes]) -> bytes:
    on_compile.get()()
    with deferred_interrupt():
        return build()


def _read(path: Path) -> bytes:
    """Return an entry and mark it as used, or return nothing if it cannot be trusted."""
    entry = b""
    with contextlib.suppress(OSError), path.open("rb") as file:
        if _is_trusted(os.fstat(file.fileno())):
            entry = file.read()
            os.utime(path)  # access times are often not kept
    return entry


def _is_trusted(status: os.stat_result) -> bool:
    """Tell whether only this user or root can have written a file. A checksum cannot say that."""
    if sys.platform == "win32":  # its access lists do not show in the mode
        return True
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _write(path: Path, entry: bytes) -> None:
    global _bytes_until_trim
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(".part", f"{path.stem}.", path.parent)  # mode 0o600
    try:
        with open(descriptor, "wb") as file:
            file.write(entry)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
    _bytes_until_trim -= len(entry)
    if _bytes_until_trim < 0:  # listing a full cache takes as long as compiling a formula
        _bytes_until_trim = SIZE_LIMIT // 16
        _trim(SIZE_LIMIT - _bytes_until_trim)


def _trim(n_bytes: int) -> None:
    """Remove abandoned partial files, and the least recently used entries beyond `n_bytes`."""
    files, now = cache_files(), time.time()
    excess = sum(file.n_bytes for file in files) - n_bytes
    for file in sorted(files, key=lambda file: not file.is_partial):
        if now - file.last_used > _ABANDONED_AFTER if file.is_partial else excess > 0:
            with contextlib.suppress(OSError):
                file.path.unlink(missing_ok=True)
                excess -= file.n_bytes
