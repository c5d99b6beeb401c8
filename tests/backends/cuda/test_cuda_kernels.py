"""Compiling the kernels for real GPUs, scheduling them, and the simulator's own checks."""

import contextlib
import dataclasses
import functools
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nbmlp
from nbmlp.backends.cuda import program, records, schedule
from nbmlp.backends.cuda.device import is_simulated
from nbmlp.backends.cuda.simulator import KernelFault
from nbmlp.backends.placement import Placement
from nbmlp.graph.nodes import BATCH
from tests.backends.driving import Trial
from tests.backends.test_scalars import halvings, own_elu
from tests.backends.test_targets import formula_of_every_operation
from tests.graph import steps

REAL = records.Geometry(32, 16)


def scheduled(step, batch_size, geometry=REAL):
    sizes = step.graph.sizes | {BATCH: batch_size}
    return schedule.stage(
        [schedule.cut(p, sizes, geometry) for p in schedule.lower(step.plan, False)]
    )


@pytest.fixture
def compiler():
    if is_simulated():
        pytest.skip("NUMBA_ENABLE_CUDASIM removes numba-cuda's compiler")
    return pytest.importorskip("nbmlp.backends.cuda.compiler")


@functools.cache
def everything(runner, dtype):
    """A recipe with every head and operation, fused formulas, and folds along both axes."""
    driver = pytest.importorskip("nbmlp.backends.cuda.driver")
    pieces = scheduled(steps.Plain((3, 4, 2)), 4) if runner == "steps" else []
    recipe = program.recipe(runner, pieces, np.dtype(dtype), driver.geometry(np.dtype(dtype)))
    kinds = [k for k in records.KINDS if runner == "steps" or k not in records.PRODUCTS]
    kinds = [kind for kind in kinds if kind != "to_bfloat16" or dtype == "float32"]
    formulas = (*recipe.formulas, formula_of_every_operation(with_tally=True))
    return recipe._replace(kinds=tuple(kinds), formulas=formulas)


@pytest.mark.parametrize("capability", [(7, 5), (9, 0)], ids=["sm_75", "sm_90"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("runner", ["steps", "call"])
def test_every_cuda_kernel_compiles(compiler, runner, dtype, capability):
    ptx = compiler.to_ptx(everything(runner, dtype), capability, "entry")
    assert compiler.to_binary(ptx, capability).startswith(b"\x7fELF")
    assert len(re.findall(r"\.param \.u64 entry_param", ptx)) == 2
    assert sum(map(int, re.findall(r"\.shared .*\[(\d+)\]", ptx))) <= 48 * 1024


def test_float32_cuda_code_has_no_doubles_but_its_tallies(compiler):
    recipe = program.recipe("steps", scheduled(steps.Dropout((3, 4, 2)), 4), np.dtype("f4"), REAL)
    ptx = compiler.to_ptx(recipe, (9, 0), "entry")
    assert "ld.global.nc" not in ptx  # that cache is not kept coherent between stages
    assert set(re.findall(r"\b([a-z0-9]+)[\w.]*\.f64", ptx)) <= {
        "add",
        "cvt",
        "ld",
        "mov",
        "selp",
        "st",
    }


def test_a_users_scalar_function_compiles_for_cuda(compiler):
    step = steps.Step((3, 3))
    step.outputs["out"] = nbmlp.elementwise(halvings, own_elu)(step.x).node
    recipe = program.recipe("steps", scheduled(step, 4), np.dtype("f4"), REAL)
    assert compiler.to_binary(compiler.to_ptx(recipe, (7, 5), "entry"), (7, 5))


def test_a_cuda_binary_is_cached_on_disk(compiler, monkeypatch, tmp_path):
    driver = pytest.importorskip("nbmlp.backends.cuda.driver")
    monkeypatch.setenv("NBMLP_CACHE_DIR", str(tmp_path))
    recipe = everything("call", "float32")._replace(kinds=("batch",), formulas=())
    first = driver.binary(recipe, (7, 5))
    monkeypatch.setattr(compiler, "to_ptx", None)
    assert driver.binary(recipe, (7, 5)) == first


def test_threads_compile_for_their_own_cuda_devices(compiler, monkeypatch):
    both = threading.Barrier(2)

    def compile_ptx(*arguments, cc, **options):
        with contextlib.suppress(threading.BrokenBarrierError):
            both.wait(0.5)
        assert compiler.dispatcher.get_current_device().compute_capability == cc
        return ".entry kernel", None

    monkeypatch.setattr(compiler.cuda, "compile_ptx", compile_ptx)
    monkeypatch.setattr(compiler.runner, "build", lambda dialect: None)
    recipe, before = everything("call", "float32"), compiler.dispatcher.get_current_device
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda cc: compiler.to_ptx(recipe, cc, "entry"), [(7, 5), (9, 0)]))
    assert compiler.dispatcher.get_current_device is before


def test_a_cuda_kernel_depends_on_no_width():
    shapes = [((20, 64, 64, 2), 32), ((784, 300, 1024, 10), 500), ((1, 1, 1, 1), 1)]
    pieces = [scheduled(steps.Plain(widths), batch_size) for widths, batch_size in shapes]
    assert len({program.recipe("steps", p, np.dtype("f4"), REAL) for p in pieces}) == 1


@pytest.mark.parametrize(
    ("widths", "n_stages"),
    [((20, 64, 64, 2), 2), ((54, 100, 7), 2), ((784, 100, 10), 4), ((54, 256, 256, 256, 7), 7)],
)
def test_narrow_layers_share_a_cuda_stage(widths, n_stages):
    assert scheduled(steps.Plain(widths), 200)[-1].stage + 1 == n_stages


@pytest.fixture
def check(simulator, monkeypatch):
    monkeypatch.setenv("NBMLP_CUDA_RUNNER", "cooperative")

    def check(step, batch_size, n_rows):
        with contextlib.closing(Placement(0).open(np.float32, step.graph.sizes)) as workspace:
            Trial(step, batch_size, n_rows).check(workspace)

    return check


def test_cuda_products_in_tiles_and_long_sums(check, monkeypatch):
    monkeypatch.setattr(schedule, "_CHAINED_FACTOR", 0)
    check(steps.Plain((17, 9, 3)), 18, 19)


def test_a_cuda_chain_of_two_tiles(check):
    check(steps.Plain((2, 35, 2)), 5, 5)


def test_a_real_gpus_block_on_the_cuda_simulator(check, simulator, monkeypatch):
    monkeypatch.setattr(simulator, "block", records.Geometry(32, 8))
    monkeypatch.setattr(simulator, "n_multiprocessors", 1)
    check(steps.Plain((9, 5, 2)), 5, 5)


def test_the_cuda_simulator_finds_a_missing_barrier(check, monkeypatch):
    stage = schedule.stage
    monkeypatch.setattr(
        schedule, "stage", lambda p: [dataclasses.replace(x, stage=0) for x in stage(p)]
    )
    with pytest.raises(KernelFault, match="race"):
        check(steps.Plain((3, 4, 2)), 9, 9)


def test_the_cuda_simulator_finds_a_bad_access(check, monkeypatch):
    monkeypatch.setattr("nbmlp.backends.cuda.routines.check_rows", lambda *a: a[-1].fill(99))
    with pytest.raises(KernelFault, match="bad access"):
        check(steps.Plain((3, 4, 2)), 4, 4)
