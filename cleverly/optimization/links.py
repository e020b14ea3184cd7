"""Canonical links. A linear predictor eta has shape (..., C, n), for C responses."""

from enum import Enum

import numpy as np

from cleverly.data.arrays import FloatArray
from cleverly.optimization.jit import as_kernel_array
from cleverly.optimization.kernels import IDENTITY_CODE, LOG_CODE, LOGIT_CODE, MAX_LINEAR_PREDICTOR, compute_expit

# Sizes at which numpy's temporary arrays fit in the processor's cache.
BLOCK_ROWS = 4000
BLOCK_ENTRIES = 48_000


def split_into_blocks(length: int, size: int = BLOCK_ROWS) -> list[slice]:
    return [slice(start, start + size) for start in range(0, length, size)]


def expit(eta: FloatArray) -> FloatArray:
    """Return 1 / (1 + exp(-eta)). numpy's double-precision `exp` is slow on processors without AVX-512."""
    return compute_expit(as_kernel_array(eta).ravel()).reshape(eta.shape)


class Link(Enum):
    """A canonical link. Its value identifies it in compiled code."""

    IDENTITY = IDENTITY_CODE  # least squares, for each response separately
    LOGIT = LOGIT_CODE  # logits against a baseline level: C = 1 is the binomial model, and C > 1 the multinomial
    LOG = LOG_CODE  # the Poisson quasi-likelihood, for one response

    def invert(self, eta: FloatArray) -> FloatArray:
        """Map linear predictors to means."""
        if self is IDENTITY:
            return eta
        if self is LOG:
            return np.exp(np.minimum(eta, MAX_LINEAR_PREDICTOR))
        if eta.shape[-2] == 1:
            return expit(eta)
        max_logit = eta.max(axis=-2, keepdims=True, initial=0.0)
        odds = np.exp(eta - max_logit)
        return odds / (np.exp(-max_logit) + odds.sum(axis=-2, keepdims=True))


IDENTITY, LOGIT, LOG = Link
