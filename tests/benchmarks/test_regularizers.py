import numpy as np
import pandas as pd
import pytest

from benchmarks import regularizers
from benchmarks.regularizers import GRIDS, Trial, compare, main, read_table, split, summarize
from nbmlp.builtins.regularizers import nbmlp_regularizers


@pytest.fixture
def folder(tmp_path):
    features = pd.DataFrame(np.random.default_rng(0).normal(50, 10, (200, 2)), columns=["a", "b"])
    tables = {
        "classes": features.assign(target=np.where(features.a > 50, "high", "low")),
        "numbers": pd.concat([features.assign(target=features.a - features.b)] * 2),
        "unlabelled": features,
        "words": features.assign(c="word", target=1),
    }
    for name, table in tables.items():
        table.to_csv(tmp_path / f"{name}.csv.gz", index=False)
    return tmp_path


def test_the_study_prints_a_table(folder, capsys):
    options = "--tables classes:100 numbers:100 --regularizers l2 --seeds 2 --steps 60"
    assert main(["--data", str(folder), *options.split()]) == 0
    rows = [line[2:-2].split(" | ") for line in capsys.readouterr().out.splitlines()]
    cells = {label: rest for label, *rest in rows}
    assert cells[""] == ["classes, 100 rows", "numbers, 100 rows"]
    assert list(cells)[2:] == ["none: training error", "none: test error", "fewer steps", "`l2`"]
    assert all(float(cell.split()[0]) < 15 for cell in cells["none: test error"])


def test_every_built_in_regularizer_has_a_grid():
    assert set(GRIDS) == set(nbmlp_regularizers()) - {"gradient_clipping"}


def test_no_row_is_in_two_parts_and_only_training_rows_set_the_scale(folder):
    parts = split(read_table(folder, "numbers:100"), seed=0)
    assert [len(y) for _, y in parts] == [100, 50, 50]
    assert len(np.unique(np.vstack([X for X, _ in parts]), axis=0)) == 200
    for values in parts[0]:
        np.testing.assert_allclose(values.mean(axis=0), 0, atol=1e-6)
        np.testing.assert_allclose(values.std(axis=0), 1, atol=1e-6)


def test_the_test_rows_do_not_choose_the_strength(folder, monkeypatch):
    def errors(table, parts, seed, steps, chosen):
        strength = chosen.get("sam", 0)
        return [strength, abs(strength - 0.3), -strength]

    monkeypatch.setattr(regularizers, "measure_errors", errors)
    assert compare(read_table(folder, "classes:100"), 0, 30, ["sam"])["sam"].strength == 0.3


def test_changes_are_paired_and_bold_only_if_every_seed_agrees():
    seeds = [
        {"none": Trial(0, 0, 0, plain), "l1": Trial(0.1, 0, 0, l1), "l2": Trial(0.5, 0, 0, l2)}
        for plain, l1, l2 in [(10, 9, 9), (20, 18, 21), (30, 27, 33)]
    ]
    column = summarize(seeds)
    assert column["none: test error"] == "20.00 ± 10.00"
    assert column["`l1`"] == "**-2.00 ± 1.00** (0.1)"
    assert column["`l2`"] == "+1.00 ± 2.00 (0.5)"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--tables absent:100", "absent.csv.gz"),
        ("--tables classes", "NAME:ROWS"),
        ("--tables numbers:200", "200 distinct rows"),
        ("--tables unlabelled:100", "'target'"),
        ("--tables words:100", "must be a number"),
        ("--seeds 1", "at least 2"),
    ],
)
def test_bad_input_is_refused(folder, capsys, options, message):
    with pytest.raises(SystemExit, match="2"):
        main(["--data", str(folder), *options.split()])
    assert message in capsys.readouterr().err.splitlines()[-1]
