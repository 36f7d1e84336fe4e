"""The delete-one block jackknife for least squares."""

from dataclasses import dataclass

import numpy as np

from multimorb.base.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class JackknifeEstimate:
    """An estimate, and its (B,) `delete_values`: the estimates with each block deleted."""

    value: float
    delete_values: FloatArray

    @property
    def se(self) -> float:
        """Jackknife standard error."""
        return float(np.sqrt((len(self.delete_values) - 1) * np.var(self.delete_values)))

    def __mul__(self, factor: float) -> "JackknifeEstimate":
        return JackknifeEstimate(self.value * factor, self.delete_values * factor)


def compute_block_edges(n_rows: int, n_blocks: int) -> IntArray:
    """Return the `n_blocks` + 1 boundaries of blocks of nearly equal size."""
    return np.floor(np.linspace(0, n_rows, n_blocks + 1)).astype(np.int64)


def fit_block_jackknife(block_xtx: FloatArray, block_xty: FloatArray) -> list[JackknifeEstimate]:
    """Return K coefficients from each block's (B, K, K) X′WX and (B, K) X′Wy."""
    xtx = block_xtx.sum(axis=0)
    xty = block_xty.sum(axis=0)
    coefficients = np.linalg.solve(xtx, xty)
    delete_values = np.linalg.solve(xtx - block_xtx, (xty - block_xty)[..., None])[..., 0]
    return list(map(JackknifeEstimate, coefficients.tolist(), delete_values.T))
