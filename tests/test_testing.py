import numpy as np
import pytest
from scipy import special

import nbmlp
from nbmlp import registry, testing
from nbmlp.testing import comparison, contracts
from tests.network import examples

REGISTERED = {f"{e.kind.kind}-{e.name}": e.kind(e.name) for e in registry.catalogue().entries}
PARTS = REGISTERED | {
    "swiglu": nbmlp.Activation(examples.swiglu),
    "maxout": nbmlp.Activation(examples.maxout),
    "prelu": nbmlp.Activation(examples.prelu),
    "radial": examples.radial,
    "gaussian": examples.gaussian,
    "ordinal": examples.ordinal,
    "three-or-more": examples.ordinal.replace(n_outputs=lambda n: n - 1),
    "bare-loss": nbmlp.Loss(lambda y, z: abs(y - z)),
    "stable-log-loss": nbmlp.Loss(examples.stable_log_loss, task="classification"),
    "midrange": nbmlp.Activation(lambda z: z - (z.max(axis=1) + z.min(axis=1))[:, None] / 2),
    "mixup": examples.Mixup(),
    "max-norm": examples.MaxNorm(),
    "sharpness": examples.Sharpness(),
    "adversarial": examples.Adversarial(),
}


@pytest.mark.parametrize("part", PARTS.values(), ids=PARTS)
def test_parts_keep_their_contract_in_both_types(part):
    passed = testing.check_part(part)
    assert sum("float32" in check for check in passed) == len(passed) / 2 > 0


def depends_on_being_traced(z):
    return z if isinstance(z, np.ndarray) else 2 * z


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (nbmlp.Activation(depends_on_being_traced), "values differ from NumPy's"),
        (nbmlp.Activation(np.sin, derivative=np.sin), "derivative by z1 differs"),
        (nbmlp.Activation(lambda z: (z + 1e5) - 1e5), "float32: values differ"),
        (nbmlp.Activation(lambda z: np.sin(z) / z), "value is nan for inputs of 0"),
        (nbmlp.Activation(np.log), "not finite for ordinary inputs"),
        (
            nbmlp.Loss(lambda y, z: -y * np.log(special.expit(z)), task="classification"),
            "value is (inf|nan) for inputs of -10000",
        ),
        (nbmlp.Regularizer(lambda W: 1 / W**2), "value is inf for inputs of 0"),
        (nbmlp.Activation(lambda z: np.sign(z) * np.log1p(abs(z))), "are 0: .* is 0, but"),
        (
            nbmlp.Loss(lambda y, z: np.sign(z - y) * abs(z - y), task="regression"),
            "the derivative is 0, but",
        ),
    ],
)
def test_faults_are_found(part, message):
    with pytest.raises(testing.ContractError, match=message):
        testing.check_part(part)


@pytest.mark.parametrize("name", REGISTERED)
@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu), "cuda-simulator"])
def test_registered_parts_keep_their_contract_on_cuda(request, monkeypatch, name, device):
    if device == "cuda-simulator":  # which is slow, so it gets small cases and only one extreme
        request.getfixturevalue("simulator")
        monkeypatch.setattr(contracts, "_WIDTH", 3)
        monkeypatch.setattr(contracts, "_N_TARGETS", 3)
        extreme_points = comparison._extreme_points
        monkeypatch.setattr(comparison, "_extreme_points", lambda *a: extreme_points(*a)[-1:])
        monkeypatch.setattr(comparison, "_tied_points", lambda *a: {})
    assert testing.check_part(PARTS[name], "cuda")
