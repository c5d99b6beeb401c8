"""Losses and scores, epoch by epoch."""

from collections.abc import Sequence
from typing import Any, Self

from sklearn.utils.validation import check_is_fitted

from nbmlp.inspection.pipelines import last_step
from nbmlp.plot.axes import axes_or_new


class TrainingCurveDisplay:
    """Training curves, with the best epoch marked. Make one with `from_estimator`.

    Parameters
    ----------
    loss : sequence of float
        The training loss of each epoch.
    validation_loss, validation_score : sequence of float, default=None
        Values for the last epochs of `loss`.
    best_epoch : int, default=None
        The epoch to mark, counted from 1.

    Attributes
    ----------
    figure_ : matplotlib Figure
    ax_ : matplotlib Axes
        The axes of the losses.
    score_ax_ : matplotlib Axes or None
        Their twin, for the score.
    lines_ : dict
        Those that were drawn of ``"training loss"``, ``"validation loss"``, ``"validation score"``
        and ``"best epoch"``.
    """

    def __init__(
        self,
        *,
        loss: Sequence[float],
        validation_loss: Sequence[float] | None = None,
        validation_score: Sequence[float] | None = None,
        best_epoch: int | None = None,
        name: str | None = None,
    ) -> None:
        self.loss, self.best_epoch, self.name = loss, best_epoch, name
        self.validation_loss, self.validation_score = validation_loss, validation_score

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        score: bool = True,
        name: str | None = None,
        ax: Any = None,
        **line_kwargs: Any,
    ) -> Self:
        """Draw the curves that a fit recorded.

        Parameters
        ----------
        estimator : MLPClassifier, MLPRegressor or Pipeline
            A fitted estimator, or a pipeline that ends in one.
        score : bool, default=True
            Whether to draw the validation score too, if there is one.
        name : str, default=None
            What the legend calls the model, to tell several apart on one `ax`.
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.
        **line_kwargs
            Passed to matplotlib's ``plot`` for each curve.

        Returns
        -------
        TrainingCurveDisplay
        """
        estimator = last_step(estimator)
        check_is_fitted(estimator)
        if not hasattr(estimator, "loss_curve_"):
            raise TypeError(
                f"{type(estimator).__name__} has no loss_curve_. Pass the network inside it, "
                "such as a search's best_estimator_."
            )
        display = cls(
            loss=list(estimator.loss_curve_),  # further training extends the model's own in place
            validation_loss=getattr(estimator, "validation_loss_curve_", None),
            validation_score=getattr(estimator, "validation_scores_", None) if score else None,
            best_epoch=getattr(estimator, "best_epoch_", None),
            name=name,
        )
        return display.plot(ax, **line_kwargs)

    def plot(self, ax: Any = None, **line_kwargs: Any) -> Self:
        """Draw on `ax`, or in a new figure, passing `line_kwargs` to matplotlib's ``plot``."""
        self.ax_ = top = axes_or_new(ax)
        self.figure_, self.score_ax_ = top.figure, None
        self.lines_: dict[str, Any] = {}
        self._draw(top, "training loss", self.loss, line_kwargs)
        if self.validation_loss is not None and len(self.validation_loss):
            self._draw(top, "validation loss", self.validation_loss, line_kwargs)
        if self.validation_score is not None and len(self.validation_score):
            self.score_ax_ = top = _twin_of(top)
            style = {"color": self.ax_.lines[-1].get_color(), "linestyle": "--"} | line_kwargs
            self._draw(top, "validation score", self.validation_score, style)
        if self.best_epoch is not None:
            self.lines_["best epoch"] = self.ax_.axvline(
                self.best_epoch,
                color="0.4",
                linestyle=":",
                label=self._label(f"best epoch: {self.best_epoch}"),
            )
        self.ax_.set(xlabel="Epoch", ylabel="Loss")
        self.ax_.locator_params(axis="x", integer=True, min_n_ticks=1)
        # Losses end low and scores end high, and matplotlib's own choice sees only one of the axes.
        scores = self.score_ax_.lines if self.score_ax_ else []
        top.legend(handles=[*self.ax_.lines, *scores], loc="center right" if scores else "best")
        return self

    def _label(self, text: str) -> str:
        return text if self.name is None else f"{self.name}: {text}"

    def _draw(self, ax: Any, name: str, values: Sequence[float], style: dict[str, Any]) -> None:
        epochs = range(len(self.loss) - len(values) + 1, len(self.loss) + 1)
        defaults = {"label": self._label(name), "marker": "o" if len(values) == 1 else None}
        (self.lines_[name],) = ax.plot(epochs, values, **defaults | style)


def _twin_of(ax: Any) -> Any:
    """Find the axes for scores that an earlier display laid over `ax`, or add them."""
    label = f"scores over {id(ax)}"
    found = [other for other in ax.figure.axes if other.get_label() == label]
    twin = found[0] if found else ax.twinx()
    twin.set(label=label, ylabel="Validation score")
    return twin
