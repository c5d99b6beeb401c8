"""An activation or a loss, with the derivative that training uses."""

import contextlib
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbmlp import registry
from nbmlp.backends.placement import Placement
from nbmlp.estimators.design import bind_activations
from nbmlp.estimators.model import read_model
from nbmlp.graph.derivatives import gradients
from nbmlp.graph.nodes import BATCH
from nbmlp.graph.planning import plan
from nbmlp.graph.random import Means
from nbmlp.graph.symbols import Symbol
from nbmlp.inspection.fitted import model_of
from nbmlp.inspection.pipelines import last_step
from nbmlp.network.activations import activate
from nbmlp.network.bound import Bound, n_extra_columns, n_pieces
from nbmlp.network.description import count_outputs
from nbmlp.network.parameters import Weights
from nbmlp.network.parts import Activation, Loss
from nbmlp.network.tracer import Tracer, sample_losses
from nbmlp.plot.axes import axes_or_new

Array = NDArray[np.float64]


class FormulaDisplay:
    """A function and its derivative. Make one with a ``from_...`` method.

    Parameters
    ----------
    z : ndarray of shape (n_points,)
        The inputs.
    values, derivative : ndarray of shape (n_points,) or (n_points, n_outputs)
        The curves. A unit that widens its layer has a column for each of its outputs.
    name : str
        What the legend calls the function.

    Attributes
    ----------
    figure_ : matplotlib Figure
    ax_ : matplotlib Axes
    lines_, derivative_lines_ : list of matplotlib Line2D
        One for each output.
    line_, derivative_line_ : matplotlib Line2D
        The first of each.
    """

    def __init__(self, *, z: Array, values: Array, derivative: Array, name: str) -> None:
        self.z, self.values, self.derivative, self.name = z, values, derivative, name

    @classmethod
    def from_activation(
        cls, activation: Any, *, z: ArrayLike | None = None, ax: Any = None, **line_kwargs: Any
    ) -> Self:
        """Draw an activation, as the compiled formula computes it.

        The curve is that of one unit's first input. Its other inputs, as in ``swiglu``, are 1. It
        has one neighbour, whose input is 0, which matters only to the likes of ``softmax``.

        Parameters
        ----------
        activation : str, callable or Activation
            Learnable settings take their starting values, and random draws their means.
        z : array-like of shape (n_points,), default=None
            The inputs. By default, from -4 to 4.
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.
        **line_kwargs
            Passed to matplotlib's ``plot`` for both curves.

        Returns
        -------
        FormulaDisplay
        """
        part, sweep = registry.bind(Activation, activation), _Sweep(z, width=2, column=0)
        curves = sweep.unit_curves(part, layer=0, weights={})
        return cls(**curves, name=part.name).plot(ax, **line_kwargs)

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        layer: int = 0,
        unit: int = 0,
        z: ArrayLike | None = None,
        ax: Any = None,
        **line_kwargs: Any,
    ) -> Self:
        """Draw the activation of one unit of a fitted model, with the settings that it learned.

        The curve is that of the unit's first input, after any normalisation. Its other inputs are
        1, and those of the other units 0. Random draws take their means.

        Parameters
        ----------
        estimator : MLPClassifier, MLPRegressor or Pipeline
            A fitted estimator, or a pipeline that ends in one. Its activation must be installed.
        layer, unit : int, default=0
            The hidden layer, and the unit in it, both counted from 0.
        z : array-like of shape (n_points,), default=None
            The inputs. By default, from -4 to 4.
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.
        **line_kwargs
            Passed to matplotlib's ``plot`` for both curves.

        Returns
        -------
        FormulaDisplay
        """
        estimator = last_step(estimator)
        model = model_of(estimator)
        if not (hidden := model.network.widths[1:-1]):
            raise ValueError("The model has no hidden layer, and so no activation to draw.")
        _check_index("layer", layer, len(hidden))
        _check_index("unit", unit, hidden[layer])
        part = bind_activations(model.source, len(hidden))[layer]
        sweep = _Sweep(z, hidden[layer], unit)
        curves = sweep.unit_curves(part, layer, read_model(estimator, float).weights)
        name = f"{part.name}, layer {layer}, unit {unit}"
        return cls(**curves, name=name).plot(ax, **line_kwargs)

    @classmethod
    def from_loss(
        cls,
        loss: Any,
        *,
        y: ArrayLike = 1.0,
        z: ArrayLike | None = None,
        output: int = 0,
        ax: Any = None,
        **line_kwargs: Any,
    ) -> Self:
        """Draw one sample's loss against a raw output, as the compiled formula computes it.

        Parameters
        ----------
        loss : str, callable or Loss
            Learnable settings take their starting values.
        y : float or array-like of shape (n_targets,), default=1.0
            The target. For a classification loss, 0 or 1, or a one-hot row for more classes.
        z : array-like of shape (n_points,), default=None
            The raw outputs. By default, from -4 to 4.
        output : int, default=0
            Which raw output to vary, if there are several. The others are 0.
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.
        **line_kwargs
            Passed to matplotlib's ``plot`` for both curves.

        Returns
        -------
        FormulaDisplay
        """
        part, row = registry.bind(Loss, loss), _numbers(y, "y")
        name = f"{part.name}, y = {', '.join(f'{target:g}' for target in row)}"
        predicted = row[: len(row) - n_extra_columns(part)]
        valid = part.part.valid_targets
        if not len(predicted):
            raise ValueError(f"For the {part.label}, y must end with its further columns.")
        if valid and not np.all(part.call(valid, predicted[None])):
            raise ValueError(f"The {part.label} cannot take y={y!r}.")
        multiclass = part.part.task == "classification" and len(row) > 1
        width = count_outputs(part, len(predicted), multiclass)
        _check_index("output", output, width)
        sweep = _Sweep(z, width, output, multiclass)
        target = sweep.constant("y", row)
        losses = sample_losses(sweep.tracer, part, target, sweep.z, sweep.learned(part))
        return cls(**sweep.curves(losses, columns=[0], weights={}), name=name).plot(
            ax, **line_kwargs
        )

    def plot(self, ax: Any = None, **line_kwargs: Any) -> Self:
        """Draw on `ax`, or in a new figure, passing `line_kwargs` to matplotlib's ``plot``."""
        self.ax_ = ax = axes_or_new(ax)
        self.figure_ = ax.figure
        self.lines_: list[Any] = []
        self.derivative_lines_: list[Any] = []
        values, slopes = (np.atleast_2d(np.transpose(x)) for x in (self.values, self.derivative))
        for output, (curve, slope) in enumerate(zip(values, slopes, strict=True)):
            label = self.name if len(values) == 1 else f"{self.name}, output {output}"
            (line,) = ax.plot(self.z, curve, **{"label": label} | line_kwargs)
            (dashed,) = ax.plot(self.z, slope, color=line.get_color())
            dashed.update_from(line)
            dashed.set(linestyle="--", label=f"{line.get_label()}: derivative")
            self.lines_.append(line)
            self.derivative_lines_.append(dashed)
        self.line_, self.derivative_line_ = self.lines_[0], self.derivative_lines_[0]
        ax.set_xlabel("z")
        ax.grid(visible=True, alpha=0.3)
        ax.legend()
        return self


def _check_index(name: str, index: Any, length: int) -> None:
    if not (isinstance(index, Integral) and index in range(length)):
        raise ValueError(f"{name} must be from 0 to {length - 1}, but is {index!r}.")


def _numbers(values: ArrayLike, name: str) -> Array:
    vector = np.atleast_1d(np.asarray(values, float))
    if vector.ndim != 1 or not vector.size or not np.isfinite(vector).all():
        raise ValueError(f"{name} must be a finite number, or a flat sequence of them.")
    return vector


class _Sweep:
    """A batch in which only one column of `z` varies, and is otherwise zero."""

    def __init__(
        self, points: ArrayLike | None, width: int, column: int, multiclass: bool = False
    ) -> None:
        self._points = np.linspace(-4, 4, 401) if points is None else _numbers(points, "z")
        self.tracer, self._column = Tracer(multiclass), column
        self.z = self.constant("z", np.outer(self._points, np.arange(width) == column))

    def constant(self, name: str, rows: Array) -> Symbol:
        graph = self.tracer.graph
        graph.values[name] = rows
        return Symbol(graph, graph.input(name, (BATCH, graph.axis(rows.shape[-1]))))

    def learned(self, part: Bound[Any], layer: int = 0) -> dict[str, Any]:
        return self.tracer.learned(part, self.z.node.shape[1], layer)

    def unit_curves(self, part: Bound[Activation], layer: int, weights: Weights) -> dict[str, Any]:
        """Compute each output of the unit that varies. A widened layer holds them side by side."""
        tracer, n_units = self.tracer, self.z.shape[1]
        others = [self.constant(f"piece/{i}", np.ones(n_units)) for i in range(1, n_pieces(part))]
        learned = self.learned(part, layer)
        h = activate(tracer, part, [self.z, *others], learned, layer, Means(tracer.graph))
        columns = [self._column + output * n_units for output in range(h.shape[1] // n_units)]
        fitted = {name: weights[name] for name in learned if name in weights}
        shapes = {name: value.shape for name, value in fitted.items()}
        if weights and shapes != {name: symbol.shape for name, symbol in learned.items()}:
            raise ValueError(f"The {part.label} has other learnable settings than it had in fit.")
        return self.curves(h, columns, fitted)

    def curves(self, result: Symbol, columns: Sequence[int], weights: Weights) -> dict[str, Any]:
        """Compute some columns of `result`, and their derivatives along the sweep.

        Learnable settings that are not in `weights` take their starting values.
        """
        graph, n_points = self.tracer.graph, len(self._points)
        width, slopes = graph.sizes[result.node.shape[1]], {}
        for column in columns:
            chosen = np.arange(width) == column
            term = result * self.constant(f"chosen/{column}", 1.0 * chosen) if width > 1 else result
            (slopes[f"slope/{column}"],) = gradients(graph, [term.node], [self.z.node])
        steps = plan(graph, {"values": result.node} | slopes)
        with contextlib.closing(Placement(n_jobs=1).open(np.float64, graph.sizes)) as workspace:
            routine = workspace.load(steps, n_points)
            workspace.write(graph.values | self.tracer.starts | weights)
            routine.run(np.arange(n_points))
            values = workspace.read("values")[:, columns]
            derivative = np.column_stack([workspace.read(k)[:, self._column] for k in slopes])
        if len(columns) == 1:
            values, derivative = values[:, 0], derivative[:, 0]
        return {"z": self._points, "values": values, "derivative": derivative}
