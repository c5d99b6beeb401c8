"""What to write in place of each function that a formula cannot call."""

from typing import Any

import numpy as np
from scipy import special

_GENERAL = (
    "write it with the functions that docs/plugins.md lists or, if it acts on one number at a "
    "time, make an operation of it and its derivative with nbmlp.elementwise"
)
_NO_TWIN = "frexp", "gcd", "lcm", "ldexp", "modf", "nextafter", "remainder"  # of `math` in NumPy

# By the last word of a name, so that a function and an array's method share an entry.
_GROUPS = {
    "logsumexp": "write np.logaddexp.reduce(z, axis=1)",
    "softmax": "write np.exp(z - np.logaddexp.reduce(z, axis=1, keepdims=True))",
    "log_softmax": "write z - np.logaddexp.reduce(z, axis=1, keepdims=True)",
    "bitwise_and bitwise_or bitwise_xor invert": "&, |, ^ and ~ take only truth values, as z > 0",
    "piecewise": "each of its functions must be a formula, or come from nbmlp.elementwise",
    "Polynomial CubicSpline BSpline interp1d": "write np.polyval, np.interp or np.piecewise",
    "beta": "write np.exp(scipy.special.betaln(a, b))",
    "factorial": "write scipy.special.gamma(n + 1)",
    "rgamma": "write 1 / scipy.special.gamma(z)",
    "loggamma lgamma": "write scipy.special.gammaln(z)",
    "entr": "write -scipy.special.xlogy(p, p)",
    "rel_entr kl_div entropy": "build it from scipy.special.xlogy(p, p / q)",
    "pseudo_huber": "write delta**2 * (np.sqrt(1 + (r / delta) ** 2) - 1)",
    "cdf sf": "write the distribution's formula: for a normal one, with scipy.special.ndtr",
    "logcdf logsf": (
        "write the distribution's formula: for a normal one, with scipy.special.log_ndtr"
    ),
    "pdf logpdf pmf logpmf": "write the density with np.exp, np.log and scipy.special.gammaln",
    "sort argsort partition argpartition median quantile percentile": (
        "a formula cannot sort; use np.max, np.min or np.argmax, "
        "or order two values with np.minimum and np.maximum"
    ),
    "argmin": "write np.argmax(-z, axis=1)",
    "ptp": "write np.max(z, axis=1) - np.min(z, axis=1)",
    "any": "write np.max(condition, axis=1)",
    "all": "write np.min(condition, axis=1)",
    "count_nonzero": "write np.sum(z != 0, axis=1)",
    "average": "write np.sum(weights * z, axis=1) / np.sum(weights)",
    "nansum nanmean nanmax nanmin nanvar nanstd": (
        "replace NaN with np.where(np.isnan(z), value, z), and then reduce"
    ),
    "cumprod": "for positive values, write np.exp(np.cumsum(np.log(z), axis=1))",
    "isclose allclose": "write abs(a - b) <= tolerance",
    "isposinf isneginf": "write z == np.inf or z == -np.inf",
    "signbit": "write np.copysign(1, z) < 0",
    "around round": "write np.round(z)",
    "digitize searchsorted": "write sum(z >= edge for edge in edges), or use np.interp",
    "take take_along_axis choose": "write x[:, j] or x[rows], or sum a product with a one-hot y",
    "nonzero argwhere extract compress unique": (
        "a shape cannot depend on the values; keep every element, and mask with np.where"
    ),
    "put putmask place copyto fill fill_diagonal": "write np.where(condition, new, old)",
    "reshape ravel flatten squeeze": (
        "a value keeps its rows and columns; add an axis with x[:, None], drop one with x[:, 0], "
        "and group columns with x[:, a::b] or np.split"
    ),
    "stack vstack dstack append tile repeat pad": (
        "join columns with np.column_stack, or combine values as in np.maximum.reduce([a, b])"
    ),
    "flip fliplr": "write z[:, ::-1]",
    "roll": "write np.hstack([z[:, -k:], z[:, :-k]])",
    "einsum tensordot inner outer vdot vecdot": "write it with @, or with * and np.sum",
    "diag diagonal trace triu tril": "multiply by a constant mask, such as np.eye(W.shape[1])",
    "svd svdvals eig eigh eigvals eigvalsh qr cholesky inv pinv solve lstsq det slogdet": (
        "a formula cannot factorise a matrix; use a fixed number of iterations of @"
    ),
    "array asarray asanyarray": (
        "a traced value acts as an array already; keep several in a list, "
        "or join them with np.column_stack"
    ),
    "ones zeros empty full": "write np.ones_like(z), np.zeros_like(z) or np.full_like(z, value)",
    "reduce": "apply the function to two values at a time, as in np.maximum(np.maximum(a, b), c)",
    "accumulate": "np.cumsum(z, axis=1) is the only running reduction",
    "range arange linspace eye identity": (
        "its arguments must be Python numbers, which a width is, "
        "but the number of rows and a float setting are not"
    ),
    "float item tolist": "use the traced value as it is",
    "int": "write np.trunc(z), or give the setting a default that is an int",
    "vectorize frompyfunc apply_along_axis": (
        "call the function on the whole array, or give it to nbmlp.elementwise with its derivative"
    ),
}
_REMEDIES = {name: remedy for names, remedy in _GROUPS.items() for name in names.split()}


def name_of(function: Any) -> str:
    """Write the name of a NumPy or SciPy function as it is usually called."""
    name = function.__name__
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return f"{name_of(owner)}.{name}"
    if getattr(special, name, None) is function:
        return f"scipy.special.{name}"
    module = getattr(function, "__module__", None)
    return f"{module.replace('numpy', 'np', 1)}.{name}" if module else name


def remedy(name: str, default: str = _GENERAL) -> str:
    """Say what to write in place of the function with this dotted name."""
    *modules, last = name.split(".")
    if "random" in modules:
        return "draw random numbers from the `rng` argument"
    if modules == ["math"] and last not in _REMEDIES:
        return _for_math(last)
    return _REMEDIES.get(last, default)


def _for_math(name: str) -> str:
    twin = getattr(np, name, None) or getattr(special, name, None)
    if name in _NO_TWIN or not isinstance(twin, np.ufunc):
        return _GENERAL
    return f"write {name_of(twin)}, or use nbmlp.elementwise for code that needs single numbers"


def unsupported(name: str) -> TypeError:
    """Make the error for a function that is outside the vocabulary."""
    return TypeError(f"{name} is not supported; {remedy(name)}")
