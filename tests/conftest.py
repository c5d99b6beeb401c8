import subprocess
import sys
import textwrap

import pytest

from nbmlp import registry


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Give a function that makes a one-module plugin package look installed."""

    def install(package, source):
        module = f"{package.replace('-', '_')}_{tmp_path.name}"
        (tmp_path / f"{module}.py").write_text(textwrap.dedent(source))
        info = tmp_path / f"{package.replace('-', '_')}-1.0.dist-info"
        info.mkdir(exist_ok=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[nbmlp]\nplugin = {module}\n")
        monkeypatch.syspath_prepend(tmp_path)
        registry.catalogue.cache_clear()

    yield install
    registry.catalogue.cache_clear()


@pytest.fixture
def python():
    """Give a function that runs Python with some arguments, and returns what it printed."""

    def python(*arguments, **options):
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return python
