"""Swap noise: some of a sample's features come from another, so each keeps its distribution."""

from typing import Any

import numpy as np

import nbmlp


class SwapNoise(nbmlp.Regularizer):
    def perturb_batch(
        self, x: Any, y: Any, sample_weight: Any, rng: nbmlp.Random, *, rate: float = 0.15
    ) -> Any:
        donor = rng.permutation(x.shape[0])
        swaps = (rng.uniform(size=x.shape) < rate) & (sample_weight[donor] > 0)
        return np.where(swaps, x[donor], x), y, sample_weight

    def check(self, *, rate: float) -> None:
        if not 0 <= rate <= 1:
            raise ValueError(f"Swap noise needs a rate from 0 to 1, not {rate}.")


@nbmlp.hookimpl
def nbmlp_regularizers() -> dict[str, Any]:
    return {"swap_noise": SwapNoise()}
