"""Code for other processors than this one, and what the code may contain."""

import functools
import re

import llvmlite.binding as llvm
import numpy as np
import pytest
from numba.core.ccallback import CFunc

from nbmlp.backends.cache import cache_directory
from nbmlp.backends.cpu import compiler
from nbmlp.backends.cpu.kernels import lanes, runner
from nbmlp.backends.cpu.library import ENTRY, GIVE_WAY, target_machine
from nbmlp.backends.cpu.target import Target, host
from nbmlp.graph.nodes import BATCH, ONE, Graph
from nbmlp.graph.operations import OPERATIONS
from nbmlp.graph.planning import plan
from tests.backends.processes import fit

AVX2 = "+avx,+avx2,+fma"


def formula_of_every_operation(with_tally):
    graph = Graph()
    x = graph.input("x", (BATCH, graph.axis(3)))
    total = graph.apply("add", graph.index(BATCH, 0), graph.fold("max", x, 1))
    for name, operation in OPERATIONS.items():
        if name != "scalar":
            total = graph.apply(name, total, *[x] * (operation.arity - 1))
    total = graph.fold("sum", total, 1)
    assert total.shape == (BATCH, ONE)
    (call,) = plan(graph, {"total": total}, tallies=[total] * with_tally).calls
    return call.formula


def test_float32_formulas_hold_no_doubles():
    def code(with_tally):
        formula, machine = formula_of_every_operation(with_tally), target_machine(host())
        return str(compiler.optimized_module(formula, np.dtype("f4"), host(), machine, ENTRY))

    assert not re.search(r"\bdouble\b", code(with_tally=False))
    assert re.search(r"\bdouble\b", code(with_tally=True))


@pytest.fixture
def foreign_intrinsics(monkeypatch):
    """Hide AArch64's intrinsics from Numba, which also makes code for the host, and would abort."""
    inspect = CFunc.inspect_llvm

    def call(builder, name, *args):
        name = name.replace("llvm.aarch64.", "hidden.aarch64.")
        if name.startswith("hidden."):
            llvm.add_symbol(name, GIVE_WAY)  # any address will do, as nothing runs
        return lanes.call(builder, name, *args)

    def reveal(self):
        return inspect(self).replace("hidden.aarch64.", "llvm.aarch64.")

    monkeypatch.setattr(runner, "call", call)
    monkeypatch.setattr(CFunc, "inspect_llvm", reveal)


@pytest.mark.usefixtures("foreign_intrinsics")
def test_every_kernel_compiles_for_aarch64(dtype):
    target = Target("aarch64-unknown-linux-gnu", "generic", "+neon")
    machine = target_machine(target)
    assert target.instruction_set.name == "NEON"
    for kernel in (*compiler._HAND_WRITTEN, formula_of_every_operation(with_tally=True)):
        code = compiler.compile_kernel(kernel, np.dtype(dtype), target, machine, ENTRY)
        assert int.from_bytes(code[18:20], "little") == 183  # the ELF number of the architecture
        assert b"hidden" not in code


@functools.cache
def native_numbers():
    return fit(cache_directory(), "float64")["numbers"]


@pytest.mark.skipif(not host().is_x86, reason="these processors are x86")
@pytest.mark.parametrize(
    ("cpu", "features", "dtype"), [("haswell", AVX2, "float32"), ("generic", "", "float64")]
)
def test_older_processors_get_the_same_model(cpu, features, dtype):
    if not set(features.split(",")) <= {"", *host().features.split(",")}:
        pytest.skip(f"this processor cannot run code for {cpu}")
    result = fit(cache_directory(), dtype, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features)
    tolerance = 1e-5 if dtype == "float32" else 1e-12
    np.testing.assert_allclose(result["numbers"], native_numbers(), 0, tolerance)
