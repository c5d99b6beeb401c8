"""An activation or a loss, with the derivative that training uses."""

import contextlib
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbmlp import registry
from nbmlp.backends.placement import Placement
from nbmlp.graph.derivatives import gradients
from nbmlp.graph.nodes import BATCH
from nbmlp.graph.planning import plan
from nbmlp.graph.symbols import Symbol
from nbmlp.network.bound import Bound, n_pieces
from nbmlp.network.description import count_outputs
from nbmlp.network.parts import Activation, Loss
from nbmlp.network.tracer import Tracer, activate, sample_losses
from nbmlp.plot.axes import axes_or_new

Array = NDArray[np.float64]


class FormulaDisplay:
    """A function and its derivative. Make one with `from_activation` or `from_loss`.

    Parameters
    ----------
    z, values, derivative : ndarray of shape (n_points,)
        The inputs, and the two curves.
    name : str
        What the legend calls the function.

    Attributes
    ----------
    figure_ : matplotlib Figure
    ax_ : matplotlib Axes
    line_, derivative_line_ : matplotlib Line2D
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
            Learnable settings take their starting values.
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
        others = [sweep.constant(f"piece/{i}", np.ones(2)) for i in range(1, n_pieces(part))]
        h = activate(sweep.tracer, part, [sweep.z, *others], sweep.learned(part), 0)
        return cls(**sweep.curves(h), name=part.name).plot(ax, **line_kwargs)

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
        if (valid := part.part.valid_targets) and not np.all(part.call(valid, row[None])):
            raise ValueError(f"The {part.label} cannot take y={y!r}.")
        multiclass = part.part.task == "classification" and len(row) > 1
        width = count_outputs(part, len(row), multiclass)
        if output not in range(width):
            raise ValueError(f"output must be from 0 to {width - 1}, but is {output!r}.")
        sweep = _Sweep(z, width, output, multiclass)
        target = sweep.constant("y", row)
        losses = sample_losses(sweep.tracer, part, target, sweep.z, sweep.learned(part))
        return cls(**sweep.curves(losses), name=name).plot(ax, **line_kwargs)

    def plot(self, ax: Any = None, **line_kwargs: Any) -> Self:
        """Draw on `ax`, or in a new figure, passing `line_kwargs` to matplotlib's ``plot``."""
        self.ax_ = ax = axes_or_new(ax)
        self.figure_ = ax.figure
        (self.line_,) = ax.plot(self.z, self.values, **{"label": self.name} | line_kwargs)
        (self.derivative_line_,) = ax.plot(self.z, self.derivative, color=self.line_.get_color())
        self.derivative_line_.update_from(self.line_)
        self.derivative_line_.set(linestyle="--", label=f"{self.line_.get_label()}: derivative")
        ax.set_xlabel("z")
        ax.grid(visible=True, alpha=0.3)
        ax.legend()
        return self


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

    def learned(self, part: Bound[Any]) -> dict[str, Any]:
        return self.tracer.learned(part, self.z.node.shape[1], 0)

    def curves(self, result: Symbol) -> dict[str, Array]:
        """Compute the first column of `result`, and its derivative along the sweep."""
        graph, n_points = self.tracer.graph, len(self._points)
        first = np.eye(graph.sizes[result.node.shape[1]])[0]
        term = result * self.constant("first", first) if len(first) > 1 else result
        (slope,) = gradients(graph, [term.node], [self.z.node])
        steps = plan(graph, {"values": result.node, "derivative": slope})
        with contextlib.closing(Placement(n_jobs=1).open(np.float64, graph.sizes)) as workspace:
            routine = workspace.load(steps, n_points)
            workspace.write(graph.values | self.tracer.starts)
            routine.run(np.arange(n_points))
            values, derivative = workspace.read("values"), workspace.read("derivative")
        return {
            "z": self._points,
            "values": values[:, 0],
            "derivative": derivative[:, self._column],
        }
