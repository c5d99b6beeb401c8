"""The disk cache of compiled code.

Numba's own cache cannot serve: it misses edits to a callee, refuses generated functions, and can
run the wrong code after two concurrent writes. Here an entry is named by a hash of everything that
shaped it, carries a checksum, and appears atomically, so writers need no lock.
"""

import contextlib
import functools
import hashlib
import os
import tempfile
from collections.abc import Callable
from contextvars import ContextVar
from importlib import metadata
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).parent.parent
# Called before each compilation, by the thread that needs the code.
on_compile: ContextVar[Callable[[], None]] = ContextVar("on_compile", default=lambda: None)
_CHECKSUM_SIZE = hashlib.sha256().digest_size


def cache_directory() -> Path:
    """Return the cache's folder: ``NBMLP_CACHE_DIR``, or else the user's cache folder."""
    return Path(os.environ.get("NBMLP_CACHE_DIR") or platformdirs.user_cache_dir("nbmlp"))


@functools.cache
def _toolchain() -> bytes:
    """Hash the compilers' versions, and the source of everything that generates code."""
    digest = hashlib.sha256()
    for name in ("numba", "llvmlite"):
        digest.update(metadata.version(name).encode())
    for folder in ("graph", "backends"):
        for path in sorted((_PACKAGE / folder).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.digest()


def cached(description: str, build: Callable[[], bytes]) -> bytes:
    """Return the code that `description` stands for. A missing or damaged entry is built again."""
    key = hashlib.sha256(_toolchain() + description.encode())
    path = cache_directory() / f"{key.hexdigest()[:40]}.kernel"

    def checksum(code: bytes) -> bytes:
        return hashlib.sha256(key.digest() + code).digest()

    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if entry[:_CHECKSUM_SIZE] == checksum(code := entry[_CHECKSUM_SIZE:]):
            return code
    on_compile.get()()
    code = build()
    with contextlib.suppress(OSError):  # without a writable folder, each process compiles
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".part", delete=False) as file:
            file.write(checksum(code) + code)
        os.replace(file.name, path)
    return code
