"""Pictures of training, activations and losses, in the style of scikit-learn's displays.

Drawing needs matplotlib: ``pip install 'nbmlp[plot]'``.
"""

from nbmlp.plot.formulas import FormulaDisplay
from nbmlp.plot.training import TrainingCurveDisplay

__all__ = ["FormulaDisplay", "TrainingCurveDisplay"]
