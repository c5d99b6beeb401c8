"""The four contracts: activations, losses, regularizers and optimizers."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from nbmlp.network.settings import CONTEXT, signature

Function = Callable[..., Any]


class Part:
    """A function, or the name of one, with its settings and whatever else its contract allows.

    Each of a part's functions receives the settings that it names. nbmlp never changes a part:
    `replace` returns another.
    """

    kind: ClassVar[str]
    _extras: ClassVar[tuple[str, ...]] = ()

    function: Any = None
    settings: Mapping[str, Any] = {}

    def __init__(self, function: str | Function | None = None, **settings: Any) -> None:
        self.function, self.settings = function, settings

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return what the part was made from, as scikit-learn's estimators do."""
        made_from = {name: getattr(self, name) for name in ("function", *self._extras)}
        given = {name: value for name, value in made_from.items() if value is not None}
        return given | self.attributes() | dict(self.settings)

    def attributes(self) -> dict[str, Any]:
        """Return what a subclass's own ``__init__`` has stored. Searches reach that too."""
        own = {"function", "settings", *self._extras}
        return {k: v for k, v in vars(self).items() if k not in own and not k.startswith("_")}

    def replace(self, **changes: Any) -> Self:
        """Return a copy with other values for some of `get_params`, or with more settings."""
        other = copy.copy(self)
        for name in changes.keys() & {"function", *self._extras, *self.attributes()}:
            other.__dict__[name] = changes.pop(name)
        other.__dict__["settings"] = {**self.settings, **changes}
        return other

    def functions(self) -> list[Function]:
        """List the functions whose named arguments are the part's settings, main one first."""
        candidates = (getattr(self, name) for name in ("function", *self._extras))
        return [function for function in candidates if callable(function)]

    def defaults(self) -> dict[str, Any]:
        """Return each setting's default. The first function to name a setting decides."""
        found: dict[str, Any] = {}
        for function in self.functions():
            for name, default in signature(function).defaults.items():
                found.setdefault(name, default)
        return {name: default for name, default in found.items() if name not in CONTEXT}

    def __sklearn_clone__(self) -> Self:
        return self.replace()

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and same(vars(self), vars(other))

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        def show(value: Any) -> str:
            return getattr(value, "__name__", None) or repr(value)

        params = self.get_params()
        first = [show(params.pop("function"))] if "function" in params else []
        rest = [f"{name}={show(value)}" for name, value in params.items()]
        return f"{type(self).__name__}({', '.join(first + rest)})"


def same(a: Any, b: Any) -> bool:
    """Compare two values that may hold arrays."""
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return list(a) == list(b) and all(same(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return np.array_equal(a, b)
    return bool(a == b)


class Activation(Part):
    """An activation ``f(z)``, with more than a plain function can carry.

    Parameters
    ----------
    function : str or callable
        A registered name, or ``f(z)``. With more positional arguments, each unit has that many
        affine inputs; ``f(*z, pieces=2)`` lets a setting decide. Its result may have more columns
        than `z`, which widens the layer. An argument named ``rng`` draws random numbers in
        training, and gives each draw's mean in prediction.
    derivative : callable, optional
        ``derivative(z)``, used in place of the traced one. With several inputs, it returns a tuple.
    init : callable, optional
        ``init(random_state, fan_in, fan_out)`` returns a layer's starting weights and biases. It
        fills the output layer too, and may ask for ``layer``, which counts from 0, ``is_output``,
        and ``inputs``, a random sample of a hidden layer's input rows. As a third result it may
        give a dict of starting values for learnable settings.
    combine : callable, optional
        ``combine(x, W, b)``, used in place of ``x @ W + b`` in the hidden layers. It may ask
        for ``rng``.
    check : callable, optional
        Takes settings, and raises ValueError if they are out of range.
    conflicts : dict, optional
        What its layers cannot be used with, each with the reason: "weight_init", "normalization",
        "connectivity", or the name of a regularizer.
    penalize : bool, optional
        False spares its layers' weights from penalties and weight decay. That suits weights that
        are places, such as centres, for which 0 is no simpler than any other value.
    **settings
        Values for the functions' named arguments.
    """

    kind = "activation"
    _extras = "derivative", "init", "combine", "check", "conflicts", "penalize"
    penalize: bool | None = None  # which older pickles lack

    def __init__(
        self,
        function: str | Function,
        *,
        derivative: Function | None = None,
        init: Function | None = None,
        combine: Function | None = None,
        check: Function | None = None,
        conflicts: Mapping[str, str] | None = None,
        penalize: bool | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(function, **settings)
        self.derivative, self.init, self.combine, self.check = derivative, init, combine, check
        self.conflicts, self.penalize = conflicts, penalize


class Loss(Part):
    """A loss ``f(y, z)`` of the raw output `z`, with more than a plain function can carry.

    Parameters
    ----------
    function : str or callable
        A registered name, or ``f(y, z)``, per element or per row. A classifier's `y` is one-hot, or
        has a yes-or-no column per label; ask for ``multiclass`` to tell which. Each further
        positional argument of a regressor's loss is one of the last columns of the user's y, such
        as an exposure, which is not predicted.
    task : {"classification", "regression"}, optional
        The only kind of estimator that may use the loss.
    link : callable, optional
        ``link(z)`` gives a prediction with y's shape: probabilities, for a classifier. By default
        `z` is the prediction, or a classifier's logits.
    n_outputs : callable, optional
        ``n_outputs(n_targets)`` gives the width of `z`, where `n_targets` is that of `y`.
    valid_targets : callable, optional
        ``valid_targets(y)`` is true for each target of a regressor that the loss can take.
    initial_bias : callable, optional
        ``initial_bias(y, sample_weight)`` gives the output layer's starting biases.
    distribution : callable, optional
        ``distribution(z)`` takes a NumPy array, and returns a regressor's distribution of y: an
        object with any of SciPy's ``ppf(level)``, ``std()``, ``rvs(size, random_state)`` and
        ``logpdf(y)``. The first two give (n_samples, n_targets), `size` adds a first axis of draws,
        and ``logpdf`` is per element or per row.
    target_scaling : {"standardize", "scale", "none"}, optional
        What ``scale_target=True`` may do to y: shift and scale it, only scale it, or nothing. By
        default the first, or the last if there is a `link` or `valid_targets`.
    check : callable, optional
        Takes settings, and raises ValueError if they are out of range.
    **settings
        Values for the functions' named arguments.
    """

    kind = "loss"
    _extras = (
        "task",
        "link",
        "n_outputs",
        "valid_targets",
        "initial_bias",
        "distribution",
        "target_scaling",
        "check",
    )

    def __init__(
        self,
        function: str | Function,
        *,
        task: str | None = None,
        link: Function | None = None,
        n_outputs: Function | None = None,
        valid_targets: Function | None = None,
        initial_bias: Function | None = None,
        distribution: Function | None = None,
        target_scaling: str | None = None,
        check: Function | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(function, **settings)
        self.task, self.link, self.n_outputs = task, link, n_outputs
        self.valid_targets, self.initial_bias, self.check = valid_targets, initial_bias, check
        self.distribution, self.target_scaling = distribution, target_scaling


class Regularizer(Part):
    """A penalty ``f(W)`` with its settings, or the base class of any other regularizer.

    A subclass defines any of these methods. Their named arguments are its settings; the first of
    them, or ``strength`` if there is a penalty, is its main one.

    ``penalty(W)``
        The objective gains ``strength * sum(penalty(W))`` for each weight matrix.
    ``perturb_batch(x, y, sample_weight, rng)``
        Returns the three values to train on.
    ``perturb_hidden(h, rng)``
        Returns a hidden layer's output, for training only.
    ``gradient(objective, weights, x, y)``
        Returns the dict of gradients to step along. See `nbmlp.Objective`.
    ``constrain(W)``
        Returns a weight matrix to keep, after each step. It may ask for ``previous``, the matrix
        before the step, and for the step's ``learning_rate``.
    ``check()``
        Raises ValueError if the settings are out of range.

    Parameters
    ----------
    function : str or callable, optional
        A registered name, or a penalty.
    **settings
        Values for ``strength`` and for the methods' named arguments.

    Attributes
    ----------
    order : int
        Among regularizers that have the same method, those of lower order apply first.
    takes_sparse : bool
        Whether it may be used with sparse X, of which it sees each batch made dense.
    decays : bool
        Whether ``constrain`` acts as a penalty does, and so spares the same weights.
    """

    kind = "regularizer"
    METHODS = "penalty", "perturb_batch", "perturb_hidden", "gradient", "constrain"
    order: ClassVar[int] = 50
    takes_sparse: ClassVar[bool] = True
    decays: ClassVar[bool] = False

    def method(self, name: str) -> Function | None:
        """Return the method of that name, if the regularizer has it."""
        if name == "penalty" and callable(self.function):
            return self.function
        return getattr(self, name, None)

    def functions(self) -> list[Function]:
        return [method for name in (*self.METHODS, "check") if (method := self.method(name))]

    def defaults(self) -> dict[str, Any]:
        # A subclass's penalty may already include a strength of its own.
        strength = 1e-4 if callable(self.function) else 1.0
        return ({"strength": strength} if self.method("penalty") else {}) | super().defaults()


class Optimizer(Part):
    """An optimizer's step, with more than a plain function can carry.

    Parameters
    ----------
    function : str or callable
        A registered name, or ``f(weight, gradient, rate, *state)``, which returns the new weight
        and state. Each array of the state is like the weight, and starts at zero. It may ask for
        ``step``, which counts from 1, and for ``layer`` and ``is_output``.
    vectors : str, callable or Optimizer, optional
        Takes the biases and the learned settings, in place of `function`.
    output : str, callable or Optimizer, optional
        Takes the output layer's matrix.
    check : callable, optional
        Takes settings, and raises ValueError if they are out of range.
    **settings
        Values for the named arguments of `function` and `check`.
    """

    kind = "optimizer"
    _extras = "vectors", "output", "check"

    def __init__(
        self,
        function: str | Function,
        *,
        vectors: "str | Function | Optimizer | None" = None,
        output: "str | Function | Optimizer | None" = None,
        check: Function | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(function, **settings)
        self.vectors, self.output, self.check = vectors, output, check

    def functions(self) -> list[Function]:
        return [function for function in (self.function, self.check) if callable(function)]

    def defaults(self) -> dict[str, Any]:
        return {name: default for name, default in super().defaults().items() if name != "step"}
