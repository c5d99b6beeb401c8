"""Marks for tests that need certain versions of a package."""

from importlib.metadata import version

import pytest
from packaging.requirements import Requirement


def is_installed(requirement):
    parsed = Requirement(requirement)
    return parsed.specifier.contains(version(parsed.name), prereleases=True)


def needs(requirement):
    return pytest.mark.skipif(not is_installed(requirement), reason=f"needs {requirement}")
