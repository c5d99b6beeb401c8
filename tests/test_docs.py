"""The examples in the README, the docs and the docstrings run, and print what they claim."""

import doctest
import re
from pathlib import Path

import pytest

import nbmlp
from tests.versions import is_installed

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {page.name: re.findall(r"```python\n(.*?)```", page.read_text(), re.S) for page in PAGES}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("page", [page for page, blocks in EXAMPLES.items() if blocks])
def test_a_pages_examples_run_in_order(page, capsys):
    namespace = {"__name__": "example"}
    for block in EXAMPLES[page]:
        if not all(map(is_installed, re.findall(r"^# Needs (\S+)$", block, re.M))):
            continue
        exec(compile(block, page, "exec"), namespace)
        claimed = re.findall(r"^ *print\(.*\)  # (.*)$", block, re.M)
        assert capsys.readouterr().out.splitlines() == claimed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", nbmlp.__all__)
def test_public_names_are_documented(name):
    assert f"`{name}" in (ROOT / "docs" / "api.md").read_text()
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder(recurse=False).find(getattr(nbmlp, name), name):
        assert runner.run(example).failed == 0


def test_the_quickstart_matches_scikit_learn(python):
    printed = python(ROOT / "docs" / "examples" / "quickstart.py")
    accuracies = [float(number) for number in re.findall(r"accuracy (\S+)", printed)]
    assert len(accuracies) == 3
    assert min(accuracies) > max(0.95, max(accuracies) - 0.01)
