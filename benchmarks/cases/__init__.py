"""The other ways in which users call the estimators, each beside its strongest peer."""
