"""Small data, and ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

X = np.random.default_rng(0).normal(size=(40, 3))
TARGETS = {
    "binary": np.where(X[:, 0] > 0, "yes", "no"),
    "multiclass": np.array([-3, 7, 20])[X.argmax(axis=1)],
    "multilabel": (X > 0).astype(int),
    "single": np.exp(X[:, 0] / 2) + 5,
    "several": np.exp(X[:, :2] / 2) + 5,
}


def run(proto, X):
    onnx.checker.check_model(proto, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return session.run(None, X if isinstance(X, dict) else {"X": X})
