"""Skips GPU tests without one, and makes the example plugins look installed."""

import os
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest

PLUGINS = sorted(path.parent for path in Path(__file__).parent.glob("plugins/*/pyproject.toml"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from nbmlp import DeviceError
        from nbmlp.backends.cuda.device import get_device, is_simulated

        if is_simulated():
            pytest.skip("needs a real GPU, but NUMBA_ENABLE_CUDASIM is set")
        try:
            get_device(0)
        except DeviceError as error:
            pytest.skip(f"needs a GPU: {error}")


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    for plugin in PLUGINS:
        project = tomllib.loads((plugin / "pyproject.toml").read_text())["project"]
        name, version = project["name"], project["version"]
        info = Path(folder.name, f"{name.replace('-', '_')}-{version}.dist-info")
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        points = [f"{key} = {value}" for key, value in project["entry-points"]["nbmlp"].items()]
        (info / "entry_points.txt").write_text("\n".join(["[nbmlp]", *points]))
    paths = [folder.name, *map(str, PLUGINS)]
    sys.path[:0] = paths
    os.environ["PYTHONPATH"] = os.pathsep.join([*paths, *filter(None, [os.getenv("PYTHONPATH")])])
