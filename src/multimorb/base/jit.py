"""Numba decorators, which hold all compilation settings of the library.

The decorators rely on undocumented Numba behaviour: the options `_nrt`, `no_cpython_wrapper`,
`no_cfunc_wrapper` and `forceinline`, and the use of `__qualname__` in the names of cache files.
`tests/base/test_jit.py` tests each. Only this module, `numerics._primitives` and
`numerics._simd` import Numba.

Numba invalidates its disk cache only when the file of the outermost kernel changes. Kernels that
call each other must therefore share a file, or the caller must have `cache_depends_on`.
"""

import inspect
import sys
import zlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

_COMMON_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",  # Omits the check for division by zero, which prevents vectorisation.
    "no_cfunc_wrapper": True,  # No kernel is used as a first-class function.
}
#: LLVM's fast-math flags, except those that assume finite values or approximate functions.
_FASTMATH_FLAGS = {"reassoc", "nnan", "nsz", "arcp", "contract"}


def kernel(function: F, **options: bool) -> F:
    """Compile `function` on its first call, release the GIL while it runs, and cache it on disk."""
    try:
        return cast(F, numba.njit(cache=True, **_COMMON_OPTIONS, **options)(function))
    except RuntimeError:  # No cache directory is writable, so each process compiles `function`.
        return cast(F, numba.njit(**_COMMON_OPTIONS, **options)(function))


def nrt_free_kernel(function: F) -> F:
    """Compile `function` as `kernel` does, but without the Numba runtime (NRT).

    `function` cannot allocate arrays. In return it does not update the atomic reference counts of
    its arguments, on which threads that share an array would contend.
    """
    return kernel(function, _nrt=False)


def nrt_free_helper(function: F, **options: Any) -> F:
    """Compile `function` without the Numba runtime, to be called only from other kernels.

    Omitting the wrapper for calls from Python shortens compilation.
    """
    decorator = numba.njit(**_COMMON_OPTIONS, _nrt=False, no_cpython_wrapper=True, **options)
    return cast(F, decorator(function))


def fastmath_helper(function: F) -> F:
    """Compile `function` as `nrt_free_helper` does, and let LLVM reorder sums to vectorise them.

    The arguments must contain no NaN. `function` is always inlined, because a newly compiled caller
    and a cached caller could otherwise link to copies that round differently.
    """
    return nrt_free_helper(function, fastmath=_FASTMATH_FLAGS, forceinline=True)


def cache_depends_on(helper: Callable[..., Any]) -> Callable[[F], F]:
    """Return a decorator that invalidates a kernel's cache when the module of `helper` changes.

    Apply the decorator below `kernel` or `nrt_free_kernel`.
    """

    def append_checksum(function: F) -> F:
        source = inspect.getsource(sys.modules[helper.__module__])
        function.__qualname__ += f"_{zlib.crc32(source.encode())}"  # Part of the cache file's name.
        return function

    return append_checksum
