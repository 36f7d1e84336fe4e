"""Kernels of reassignment under a latent class model. A SIMD vector has a value for each node."""

import numpy as np
from numpy.typing import NDArray

from multimorb.base.arrays import IntArray
from multimorb.base.jit import cache_depends_on, nrt_free_kernel
from multimorb.numerics import _simd
from multimorb.numerics._simd import (
    compute_exp,
    compute_maximum,
    load_vector,
    reduce_max,
    reduce_sum,
    store_vector,
)

Float32Array = NDArray[np.float32]
#: Lower bounds that keep the product of a posterior and a factor within single precision.
MIN_POSTERIOR = 1e-20
_MIN_LOG_FACTOR = -35.0
_depends_on_simd = cache_depends_on(_simd._get_pointer)


@nrt_free_kernel
@_depends_on_simd
def exponentiate_factors(factors: Float32Array) -> None:
    """Replace (n_people, n_classes, n_nodes) log likelihoods by exp(value - person's maximum)."""
    for i in range(len(factors)):
        maxima = load_vector(factors, (i, 0))
        for k in range(1, factors.shape[1]):
            maxima = compute_maximum(maxima, load_vector(factors, (i, k)))
        maximum = reduce_max(maxima)
        for k in range(factors.shape[1]):
            values = compute_maximum(load_vector(factors, (i, k)) - maximum, _MIN_LOG_FACTOR)
            store_vector(factors, (i, k), compute_exp(values))


@nrt_free_kernel
@_depends_on_simd
def accumulate_factors(
    factors: Float32Array, order: IntArray, joint: Float32Array, out: Float32Array
) -> None:
    """Multiply `joint` by each disease's factors in `order`, and record the classes' weights.

    Parameters
    ----------
    factors : (n_diseases, n_people, n_classes, n_nodes)
        Likelihood of each disease's records.
    order : (n_diseases,)
        Indices into `factors`.
    joint : (n_people, n_classes, n_nodes)
        The prior on entry, and then a work buffer.
    out : (n_diseases, n_classes, n_people)
        The sums over the nodes before each step, which are proportional to the probabilities.
    """
    n_classes = joint.shape[1]
    for step in range(len(order)):
        disease = order[step]
        for i in range(len(joint)):
            total = np.float32(0)
            for k in range(n_classes):
                weight = reduce_sum(load_vector(joint, (i, k)))
                out[step, k, i] = weight
                total += weight
            scale = np.float32(1) / total
            for k in range(n_classes):
                posterior = compute_maximum(load_vector(joint, (i, k)) * scale, MIN_POSTERIOR)
                store_vector(joint, (i, k), posterior * load_vector(factors, (disease, i, k)))
