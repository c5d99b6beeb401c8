import joblib
import numpy as np
import pytest
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

import nbmlp
from nbmlp.backends import cache
from nbmlp.backends.cpu import encoding, library
from nbmlp.cli import main
from nbmlp.training import predictor
from tests.tabular.tables import regressor

PLUGIN = """
    import numpy as np
    import nbmlp

    @nbmlp.hookimpl
    def nbmlp_activations():
        return {"naive": lambda z: np.log(1 + np.exp(z)), "tanh": np.sin}
"""


def test_plugins_lists_packages_settings_clashes_and_failures(install, capsys):
    install("mine", PLUGIN)
    install("broken", "import no_such_module")
    assert main(["plugins"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "activation snake nbmlp-snake frequency=1.0" in lines
    assert "regularizer dropout nbmlp rate=0.5" in lines
    assert any(line.startswith("activation tanh mine unusable") for line in lines)
    assert "package broken failed to load: ModuleNotFoundError" in lines[-1]


@pytest.mark.parametrize(
    ("name", "status", "text"),
    [
        ("snake", 0, "ok    activation, float32: values, derivatives, extreme inputs"),
        ("naive", 1, "FAIL  activation 'naive', activation, float64: the value is inf"),
        ("tanh", 1, "claimed by the packages nbmlp and mine"),
        ("snek", 2, "Did you mean 'snake'"),
        ("nbmlp-snake", 0, "activation snake (nbmlp-snake)"),
        ("NBMLP_snake", 0, "activation snake (nbmlp-snake)"),
        ("nbmlp-snek", 2, "Did you mean 'nbmlp-snake'"),
    ],
)
def test_check(install, capsys, name, status, text):
    install("mine", PLUGIN)
    assert main(["check", name]) == status
    assert text in "".join(capsys.readouterr())


def test_check_takes_every_part_of_a_package(install, capsys):
    install("mine", PLUGIN)
    assert main(["check", "mine"]) == 1
    headings = [line for line in capsys.readouterr().out.splitlines() if line[0] != " "]
    assert headings == ["activation naive (mine)", "activation tanh (mine)"]


def test_check_fails_a_package_that_cannot_be_loaded(install, capsys):
    install("broken", "import no_such_module")
    with pytest.warns(nbmlp.PluginWarning):
        assert main(["check", "broken"]) == 1
    assert "failed to load: ModuleNotFoundError" in capsys.readouterr().out


def test_check_needs_a_name_or_a_gpu(capsys):
    assert main(["check"]) == 2
    assert "nbmlp check --device cuda" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="2"):
        main(["check", "--device", "gpu"])
    assert "device must be 'cpu', 'cuda' or" in capsys.readouterr().err


def test_info_runs_as_a_module(python, monkeypatch, tmp_path):
    monkeypatch.setenv("NBMLP_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    lines = [" ".join(line.split()) for line in python("-m", "nbmlp", "info").splitlines()]
    assert {f"nbmlp {nbmlp.__version__}", "threads 1", f"cache {tmp_path}"} <= set(lines)
    assert any(line.startswith("instruction set") for line in lines)


def test_cache_shows_and_clears_only_its_own_files(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("NBMLP_CACHE_DIR", str(tmp_path))
    cache.cached("a", lambda: bytes(2**20))
    for name in ("linux.kernel", "video.part", f"{0:040}.abc.part"):
        (tmp_path / name).touch()
    assert main(["cache"]) == main(["cache", "--clear"]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert f"kernels 1 size 1.00 MiB of 128 MiB folder {tmp_path} kernels 0" in printed
    assert {path.name for path in tmp_path.iterdir()} == {"linux.kernel", "video.part"}


@pytest.fixture
def warm_up(monkeypatch):
    """Give a function that warms up, after which the need of any other kernel is an error."""

    def warm_up(*options):
        monkeypatch.setattr(library, "_addresses", {})
        predictor._idle_for_many_rows.cache_clear()
        assert main(["warmup", *map(str, options)]) == 0
        monkeypatch.setattr(library, "_load", lambda *kernel: pytest.fail(f"needs {kernel}"))

    return warm_up


X = np.random.default_rng(0).normal(size=(300, 21)).astype(np.float32)
LABELS = np.arange(300)
unconverged = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@unconverged
def test_warmup_covers_the_defaults(warm_up):
    warm_up("--dtype", "float32")
    for hidden in [(100,), (30, 20, 10)]:
        for y in (LABELS % 2, LABELS % 7, X[:, :3] > 0):
            model = nbmlp.MLPClassifier(hidden, max_iter=2).fit(X, y, LABELS + 1)
            model.predict(X), model.predict_proba(X[:1])
        for y in (X[:, 0], X[:, :5]):
            nbmlp.MLPRegressor(hidden_layer_sizes=hidden, max_iter=2).fit(X, y).predict(X)


@unconverged
def test_warmup_covers_chosen_parts(warm_up):
    options = "--activation tanh --loss gamma --regularizer l1 --set solver=sgd --dtype float32"
    warm_up(*options.split())
    parameters = {"activation": "tanh", "loss": "gamma", "regularizers": {"l1": 0.1}}
    nbmlp.MLPRegressor(solver="sgd", max_iter=2, **parameters).fit(X, abs(X[:, 0])).predict(X)


@unconverged
def test_warmup_finds_the_networks_in_a_saved_model(warm_up, tmp_path):
    calibrated = CalibratedClassifierCV(nbmlp.MLPClassifier(max_iter=1), cv=2)
    model = make_pipeline(MaxAbsScaler(), calibrated).fit(sparse.csr_array(X), LABELS % 3)
    joblib.dump(model, tmp_path / "model")
    warm_up("--model", tmp_path / "model", "--dtype", "float32")
    model.predict_proba(sparse.csr_array(X)), model.predict(X)


def test_warmup_covers_a_saved_tabular_model(warm_up, tmp_path):
    model = regressor().fit(X, X[:, 0])
    joblib.dump(model, tmp_path / "model")
    warm_up("--model", tmp_path / "model", "--dtype", "float32")
    encoding._kernel.cache_clear()
    model.predict(X), model.predict(X[:1], return_std=True)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ("--activation rleu", "Did you mean 'relu'"),
        ("--set depth=3", "Invalid parameter 'depth'"),
        ("--model missing", "cannot load missing"),
        ("--model unfitted", "holds no fitted nbmlp estimator"),
        ("--model unfitted --loss huber", "from the file"),
        ("--loss squared_error --dtype float32", "Set NBMLP_CACHE_DIR"),
    ],
)
def test_warmup_says_why_it_fails(options, text, monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    joblib.dump(nbmlp.MLPRegressor(), "unfitted")
    monkeypatch.setenv("NBMLP_CACHE_DIR", str(tmp_path / "unfitted" / "cache"))
    assert main(["warmup", *options.split()]) == 1
    assert text in "".join(capsys.readouterr())
