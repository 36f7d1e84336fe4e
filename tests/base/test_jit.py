"""The undocumented Numba behaviour that `base.jit` relies on, and its containment."""

import ast
import importlib
import re
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.errors import NumbaError

import multimorb as mm
from multimorb.base import jit

PACKAGE_DIRECTORY = Path(mm.__file__).parent
#: The only modules that may use Numba or LLVM directly.
NUMBA_MODULES = {"base/jit.py", "numerics/_primitives.py", "numerics/_simd.py"}
PRIVATE_OPTIONS = {"_nrt", "no_cpython_wrapper", "no_cfunc_wrapper", "forceinline"}
HELPER_SOURCE = """
from multimorb.base.jit import nrt_free_helper

@nrt_free_helper
def get_constant():
    return {constant}
"""
CALLER_SOURCE = """
from jit_test_helper import get_constant
from multimorb.base.jit import cache_depends_on, kernel

@kernel
@cache_depends_on(get_constant)
def call_helper():
    return get_constant()
"""

requires_jit = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="Numba's JIT is disabled")


def build_function(source):
    """Return the function in `source`. It has no file, so Numba cannot cache it."""
    namespace = {"np": np}
    exec(source, namespace)
    return namespace["function"]


def get_llvm_ir(dispatcher):
    [signature] = dispatcher.signatures
    return dispatcher.inspect_llvm(signature)


def list_defined_symbols(dispatcher):
    return re.findall(r'^define .*?@"?([\w.]+)', get_llvm_ir(dispatcher), re.MULTILINE)


def compile_from_kernel(helper):
    """Compile `helper` for a float array through a kernel that calls it, and return its result."""
    return numba.njit(lambda values: helper(values))(np.arange(4.0))


@requires_jit
def test_kernel_runs_without_a_writable_cache():
    assert jit.kernel(build_function("def function(x): return 2 * x"))(21) == 42


@requires_jit
def test_kernel_divides_by_zero_without_raising():
    assert jit.kernel(build_function("def function(x): return 1.0 / x"))(0.0) == np.inf


@requires_jit
def test_kernel_has_no_cfunc_wrapper():
    source = "def function(x): return 2 * x"
    for decorator, expected in (numba.njit, True), (jit.kernel, False):
        dispatcher = decorator(build_function(source))
        dispatcher(1)
        symbols = list_defined_symbols(dispatcher)
        assert any(symbol.startswith("cfunc.") for symbol in symbols) == expected


@requires_jit
def test_nrt_free_kernel_has_no_reference_counting():
    source = "def function(values): return values[1:][0]"
    for decorator, expected in (jit.kernel, True), (jit.nrt_free_kernel, False):
        dispatcher = decorator(build_function(source))
        assert dispatcher(np.arange(4.0)) == 1
        assert ("NRT_" in get_llvm_ir(dispatcher)) == expected


@requires_jit
def test_nrt_free_kernel_cannot_allocate():
    source = "def function(n): return len(np.zeros(n))"
    assert jit.kernel(build_function(source))(3) == 3
    dispatcher = jit.nrt_free_kernel(build_function(source))
    with pytest.raises(NumbaError):
        dispatcher(3)


@requires_jit
def test_nrt_free_helper_has_no_python_wrapper():
    for decorator, expected in (jit.kernel, True), (jit.nrt_free_helper, False):
        helper = decorator(build_function("def function(values): return values[1]"))
        assert compile_from_kernel(helper) == 1
        assert any("cpython" in symbol for symbol in list_defined_symbols(helper)) == expected


@requires_jit
def test_fastmath_helper_is_inlined_and_may_reassociate():
    source = "def function(values): return values[1] + values[2]"
    for decorator, expected in (jit.nrt_free_helper, False), (jit.fastmath_helper, True):
        helper = decorator(build_function(source))
        assert compile_from_kernel(helper) == 3
        assert ("alwaysinline" in get_llvm_ir(helper)) == expected
        assert ("fadd reassoc" in get_llvm_ir(helper)) == expected


@requires_jit
def test_cache_depends_on_recompiles_only_when_the_helper_changes(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "jit_test_caller.py").write_text(CALLER_SOURCE)
    for constant, expected_hits in (1, 0), (1, 1), (20, 0):
        (tmp_path / "jit_test_helper.py").write_text(HELPER_SOURCE.format(constant=constant))
        importlib.invalidate_caches()
        try:
            call_helper = importlib.import_module("jit_test_caller").call_helper
            assert call_helper() == constant
            assert call_helper.stats.cache_hits.total() == expected_hits
        finally:
            del sys.modules["jit_test_caller"], sys.modules["jit_test_helper"]


def is_direct_numba_use(node):
    match node:
        case ast.Import(names=aliases):
            modules = [alias.name for alias in aliases]
        case ast.ImportFrom(module=str(module)):
            modules = [module]
        case ast.keyword(arg=name):
            return name in PRIVATE_OPTIONS
        case ast.Attribute(attr="__qualname__", ctx=ast.Store()):
            return True
        case _:
            return False
    return any(module.partition(".")[0] in ("numba", "llvmlite") for module in modules)


def test_only_two_modules_use_numba_directly():
    actual = {
        path.relative_to(PACKAGE_DIRECTORY).as_posix()
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        if any(map(is_direct_numba_use, ast.walk(ast.parse(path.read_text("utf-8")))))
    }
    assert actual == NUMBA_MODULES
