"""Train the same pipeline on handwritten digits with scikit-learn's MLP and with nbmlp's."""

import time

import sklearn.neural_network
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nbmlp

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X.astype("float32"), y, random_state=0)

for name, MLPClassifier in [
    ("nbmlp, first fit", nbmlp.MLPClassifier),  # compiles its kernels, unless they are cached
    ("nbmlp", nbmlp.MLPClassifier),
    ("scikit-learn", sklearn.neural_network.MLPClassifier),
]:
    model = make_pipeline(StandardScaler(), MLPClassifier(random_state=0))
    start = time.perf_counter()
    model.fit(X_train, y_train)
    seconds = time.perf_counter() - start
    print(f"{name:18} accuracy {model.score(X_test, y_test):.3f}   fit {seconds:.3f} s")
