"""scikit-learn's face: parameters, input checks, targets and fitted attributes."""
