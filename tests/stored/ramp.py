"""The activation of ``elementwise_1.pickle``, which release 0.1.0 saved under Python 3.11."""

import nbmlp


def value(x):
    return x if x > 0 else 0.25 * x


def slope(x):
    return 1.0 if x > 0 else 0.25


ramp = nbmlp.elementwise(value, slope)
