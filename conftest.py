"""Makes the example plugins look installed, to the tests and to any process that they start."""

import os
import sys
import tempfile
import tomllib
from pathlib import Path

PLUGINS = sorted(path.parent for path in Path(__file__).parent.glob("plugins/*/pyproject.toml"))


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
