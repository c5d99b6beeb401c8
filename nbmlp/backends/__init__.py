"""Back ends: they compile and run plans, and know nothing of scikit-learn or pluggy."""
