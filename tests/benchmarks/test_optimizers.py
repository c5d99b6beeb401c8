import numpy as np
import pandas as pd

from benchmarks import optimizers


def test_the_time_to_a_loss_is_that_of_the_first_epoch_to_reach_it():
    assert optimizers.Run(0.1, [3, 2, 2.5, 1], [1, 2, 3, 4]).seconds_to(2.5) == 2


def test_the_command_gives_a_row_for_each_table(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(optimizers, "_WIDTHS", (8,))
    x = np.random.default_rng(0).normal(size=200)
    pd.DataFrame({"x": x, "target": x > 0}).to_csv(tmp_path / "line.csv.gz", index=False)
    options = "--tables line --rows 200 --splits 1 --epochs 60"
    assert optimizers.main([f"--data={tmp_path}", *options.split()]) == 0
    name, *figures = capsys.readouterr().out.splitlines()[-1].split()
    assert (name, len(figures)) == ("line", 6)
    assert max(map(float, figures[:2])) < 0.1
