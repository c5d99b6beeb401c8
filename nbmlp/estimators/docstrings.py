"""The documentation that the classifier and the regressor share."""

import inspect
import textwrap

_SHARED = """\
    hidden_layer_sizes : int or sequence of int, default=(100,)
        The number of units in each hidden layer. With none, the model is linear.
    activation : str, callable, Activation or a list of those, default="relu"
        The hidden units: a name that ``nbmlp plugins`` lists, or a function. A list gives each
        hidden layer its own.
    solver : str, callable or Optimizer, default="adam"
        How the weights are trained. An optimizer takes a step for each batch: "adam", "sgd",
        "muon", a plugin's name, or a function. "lbfgs" and "hessian_free" use all rows at once,
        and suit small data.
    alpha : float, default=0.0001
        The L2 penalty: a batch's objective gains ``alpha * sum(W**2) / 2`` over its sum of weights.
    batch_size : int or "auto", default="auto"
        The rows in each step of an optimizer. "auto" is 200, or all if there are fewer.
    learning_rate : {"constant", "invscaling", "adaptive", "cosine"} or callable, default="constant"
        The schedule. "invscaling" divides the rate by ``(t_ + 1) ** power_t``, and "adaptive"
        divides it by 5 each time that the patience runs out, down to 1e-6. Adam ignores both.
        "cosine" lowers it to 0 over `max_iter` epochs. A callable takes the epochs so far, as a
        float, and returns a factor for `learning_rate_init`.
    learning_rate_init : float, default=0.001
        The starting rate of an optimizer.
    power_t : float, default=0.5
        The exponent of the "invscaling" schedule.
    max_iter : int, default=200
        The most epochs, or iterations of a full-batch solver, in one call of `fit`.
    shuffle : bool, default=True
        Whether each epoch visits the rows in a new order.
    random_state : int, RandomState or None, default=None
        Seeds the weights, the validation split, the shuffling and the regularizers' draws.
    tol : float, default=1e-4
        The least improvement that resets the patience. On the full batch, the gradient tolerance;
        there, 0 also turns off the stop for a step that gains under 2.2e-9.
    verbose : bool or int, default=False
        Whether to print a line for each epoch.
    warm_start : bool, default=False
        Whether `fit` carries on from the fitted weights and the optimiser's state.
    momentum : float, default=0.9
        The momentum of "sgd", from 0 to 1.
    nesterovs_momentum : bool, default=True
        Whether that momentum is Nesterov's.
    early_stopping : bool, default=False
        Whether to stop when the validation score stalls, and keep the best epoch's weights.
    validation_fraction : float, default=0.1
        The share of rows that `early_stopping` holds out, unless `fit` is given `X_val`.
    beta_1, beta_2 : float, default=0.9 and 0.999
        The decay of Adam's mean gradient and of its mean squared gradient.
    epsilon : float, default=1e-8
        What Adam adds to the root of the mean squared gradient.
    n_iter_no_change : int, default=10
        The patience: how many epochs in a row may fail to improve by `tol`.
    max_fun : int, default=15000
        The most evaluations of the objective by "lbfgs" or "hessian_free".
    weight_init : str or callable, default=None
        "glorot", "he" or "lecun", which are uniform, or those with "_normal"; "orthogonal"; or
        ``f(random_state, fan_in, fan_out)``. By default the activation chooses.
    bias_init : float, default=None
        The starting value of every bias, unless the loss chooses those of the output.
    normalization : {"batch", "layer"}, default=None
        Normalises each hidden layer before its activation.
    skip_connections : bool, default=False
        Whether each hidden layer adds its input to its output, through a learned projection if
        their widths differ.
    connectivity : list of array-like, default=None
        For each layer, None or a boolean mask in the shape of its weights. The absent stay zero.
    input_scale_rate : float, default=0.0
        Above 0, each feature is multiplied by a learned factor, which starts at 1 and takes steps
        this many times as large as the weights'.
    frozen_layers : list of int, default=None
        The layers that training leaves exactly as they are, numbered as in `coefs_`.
    replacement : bool, default=False
        Whether each batch is drawn with replacement.
    average : bool, int or float, default=False
        Whether `coefs_` are the mean of the weights after each step. An int starts that once so
        many samples have been seen. A float below 1 is the decay, at each step, of a moving mean.
    warmup_steps : int, default=0
        The first steps, over which the rate rises in a line to that of the schedule.
    max_grad_norm : float, default=None
        The norm to which a larger gradient is scaled down.
    dropout : float or list of float, default=0.0
        The probability of zeroing each hidden output during training, or one for each layer.
    regularizers : dict, default=None
        Maps a name or a penalty function to its main setting, a dict of settings, or a
        `Regularizer`: for example ``{"l1": 1e-5}``.
    missing_targets : {"error", "ignore"}, default="error"
        With "ignore", NaN in a regressor's or a multilabel y is left out of the loss and the score.
    scoring : str or callable, default=None
        The validation score: "loss" for minus the loss, "brier" for minus the squared error of a
        classifier's probabilities, a scorer's name, or ``f(model, X, y)``.
        None is accuracy or R² with scikit-learn's losses and no `class_weight`, otherwise "loss".
    max_time : float, default=None
        `fit` stops after the first epoch that ends this many seconds after the call.
    progress : bool, default=False
        Whether `fit` draws a bar with the loss and the time left.
    dtype : {"auto", "float32", "float64"}, default="auto"
        The type to compute in. "auto" is float32 for float32 X or on a GPU, and otherwise float64.
    n_jobs : int, default=None
        The most threads to use. None and -1 mean the usable cores. The result never depends on it.
    device : str, default="cpu"
        Where to train and predict: "cpu", "cuda", or a GPU by its number, such as "cuda:1".
    precision : {"full", "tf32", "bfloat16"}, default="full"
        On a GPU, what a large network's products may round their float32 factors to.

    Attributes
    ----------
    coefs_, intercepts_ : list of ndarray
        Each layer's weights, of shape (fan_in, fan_out), and biases. Edits take effect.
    learned_params_ : dict
        Each `Learnable` setting, such as ``"activation__slope"``, as a list of an array per layer.
    loss_curve_ : list of float
        The mean objective of each epoch.
    loss_, best_loss_ : float
        The last and the least of those. `best_loss_` is None with early stopping.
    validation_scores_, validation_loss_curve_ : list of float or None
        With early stopping or `X_val`, each epoch's score and mean loss on the validation rows.
    best_epoch_ : int or None
        The position in `loss_curve_`, from 1, of the weights that early stopping kept.
    best_validation_score_ : float or None
        The score of the weights that early stopping kept.
    n_iter_ : int
        The epochs run by the last call.
    t_ : int
        The samples that "adam" or "sgd" has seen in all.
    n_layers_, n_outputs_ : int
        The number of layers, counting the input, and of columns in the encoded targets.
    out_activation_ : str
        The name of the function from the raw output to a prediction.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of str
        Their names, if X had any.
"""


def with_shared_docs[T: type](cls: T, shared: str = _SHARED) -> T:
    """Put the shared parameters and attributes in place of the line ``{shared}``."""
    shared = textwrap.dedent(shared).rstrip()
    cls.__doc__ = inspect.cleandoc(cls.__doc__ or "").replace("{shared}", shared)
    return cls
