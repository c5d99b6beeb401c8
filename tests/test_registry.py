import pickle
from pathlib import Path

import nbmlp_snake
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nbmlp
from nbmlp import MLPClassifier, MLPRegressor, hookspecs, registry
from nbmlp.backends.cpu import library

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(60, 3))
y = (X[:, 0] > 0).astype(int)


def offering(parts, hook="nbmlp_activations"):
    return f"""
        import numpy as np
        import nbmlp

        @nbmlp.hookimpl
        def {hook}():
            return {parts}
    """


class Misspelt(nbmlp.Regularizer):
    penalty = constraint = staticmethod(np.square)


def fit(**params):
    return MLPClassifier(5, max_iter=3, random_state=0, **params).fit(X, y)


def test_a_plugin_with_a_built_in_formula_runs_the_same_code(install):
    ramp = "lambda value, *, leak=0.01: np.where(0 < value, value, value * leak)"
    install("mine", offering(f"{{'ramp': {ramp}}}"))
    built_in, kernels = fit(activation="leaky_relu"), set(library._addresses)
    assert fit(activation="ramp").loss_curve_ == built_in.loss_curve_
    assert set(library._addresses) == kernels


def test_a_name_and_its_function_give_one_model():
    assert fit(activation="snake").loss_curve_ == fit(activation=nbmlp_snake.snake).loss_curve_


def test_a_plugin_can_register_a_variant_of_another_name(install):
    install("mine", offering("{'quick': nbmlp.Activation('snake', frequency=3.0)}"))
    expected = fit(activation=nbmlp.Activation("snake", frequency=3)).loss_curve_
    assert fit(activation="quick").loss_curve_ == expected != fit(activation="snake").loss_curve_


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_module", "No module named 'no_such_module'"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("def nbmlp_activations(): return {}", "hookimpl"),
        (offering("{}", hook="nbmlp_activation"), "unknown hook 'nbmlp_activation'"),
        (offering("1 / 0"), "ZeroDivisionError"),
        (offering("[np.sin]"), "must return a dict"),
        (offering("{'bad': 3}"), "a function or an instance of Activation"),
        (offering("{'bad': nbmlp.Loss(np.sin)}"), "a function or an instance of Activation"),
    ],
)
def test_a_broken_plugin_warns_and_leaves_the_others(install, source, cause):
    install("broken", source)
    install("working", offering("{'sine': np.sin}"))
    with pytest.warns(nbmlp.PluginWarning, match=f"package broken .*{cause}"):
        assert fit(activation="sine").n_iter_ == 3
    with pytest.raises(ValueError, match=f"Unknown activation 'bad'.*{cause}"):
        fit(activation="bad")


def test_a_name_that_two_packages_claim_is_an_error_only_when_used(install):
    install("first", offering("{'wave': np.sin}"))
    install("second", offering("{'wave': np.cos, 'other': np.cos}"))
    assert fit(activation="other").n_iter_ == 3
    with pytest.raises(
        ValueError, match=r"'wave' is claimed by .*(first and second|second and first)"
    ):
        fit(activation="wave")


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"activation": "rellu"}, "Unknown activation 'rellu'. Did you mean 'relu'"),
        ({"loss": "logloss"}, "Unknown loss 'logloss'. Did you mean 'log_loss'"),
        ({"regularizers": {"group_laso": 1.0}}, "Did you mean 'group_lasso'"),
        ({"activation": nbmlp.Activation("snake", frequncy=2)}, "Did you mean 'frequency'"),
        ({"activation": nbmlp.Activation("snake", frequency=np.nan)}, "finite number"),
        ({"activation": nbmlp.Activation("snake", frequency="2")}, "finite number"),
        ({"activation": lambda z, *, scale: z * scale}, "needs a value for its setting 'scale'"),
        ({"activation": nbmlp.Activation(3)}, "must be a name or a callable"),
        ({"loss": "poisson"}, "is for regression, not for classification"),
        ({"regularizers": {"l1": np.ones(3)}}, "finite number for 'strength'"),
        ({"loss": nbmlp.Loss("log_loss", task="regresion")}, "task must be"),
        ({"activation": nbmlp.Activation("snake", check=lambda frequency: 0)}, r"`\*, frequency`"),
        ({"regularizers": {"mine": Misspelt()}}, "'constraint'. Did you mean 'constrain'"),
        ({"regularizers": {Misspelt: {}}}, "Call the class"),
        ({"regularizers": {"l1": -1}}, "must not be negative"),
        ({"regularizers": {"dropout": 1}}, r"must be in \[0, 1\)"),
        ({"regularizers": {"dropout": 0.1}, "dropout": 0.2}, "not both"),
        ({"regularizers": {"empty": nbmlp.Regularizer()}}, "defines none of"),
        ({"dropout": 0.1, "solver": "lbfgs"}, "'dropout' cannot be used with solver='lbfgs'"),
    ],
)
def test_bad_parts_are_named(params, message):
    with pytest.raises(ValueError, match=message):
        fit(**params)


def test_a_parallel_search_reaches_a_plugins_setting():
    pipeline = make_pipeline(StandardScaler(), MLPRegressor(activation="snake", random_state=0))
    grid = {"mlpregressor__activation__frequency": [0.1, 1, 10]}
    parallel = GridSearchCV(pipeline, grid, cv=2, n_jobs=2).fit(X, X[:, 0])
    serial = clone(parallel).set_params(n_jobs=None).fit(X, X[:, 0])
    scores = parallel.cv_results_["mean_test_score"]
    assert len(set(scores)) == 3
    np.testing.assert_array_equal(scores, serial.cv_results_["mean_test_score"])


def test_a_saved_model_predicts_and_trains_without_its_plugin(install):
    install("mine", offering("{'sine': lambda z, *, gain=1.0: gain * np.sin(z)}"))
    model = fit(activation=nbmlp.Activation("sine", gain=2))
    saved = pickle.dumps(model)
    registry.catalogue().entries[:] = [e for e in registry.catalogue().entries if e.name != "sine"]
    loaded = pickle.loads(saved)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert loaded.partial_fit(X, y).loss_curve_ == model.partial_fit(X, y).loss_curve_
    with pytest.raises(ValueError, match="Unknown activation 'sine'"):
        loaded.fit(X, y)


@pytest.mark.parametrize("hook", [name for name in vars(hookspecs) if name.startswith("nbmlp_")])
def test_each_hook_is_documented_and_has_an_example(hook):
    root = Path(__file__).parent.parent
    assert hook in registry.HOOKS.values()
    assert hook in (root / "docs" / "plugins.md").read_text()
    assert any(hook in path.read_text() for path in root.glob("plugins/*/*.py"))
