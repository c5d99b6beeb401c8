"""Compiling the kernels for real GPUs, scheduling them, and the simulator's own checks."""

import contextlib
import functools
import itertools
import math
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


def recipe_of(step, runner="steps", dtype="float32"):
    geometry = REAL if dtype == "float32" else records.Geometry(32, 8)
    return program.Outline(step.plan, runner, dtype, geometry).recipe


def scheduled(step, batch_size, team_size=None):
    sizes = tuple((step.graph.sizes | {BATCH: batch_size}).items())
    outline = program.Outline(step.plan, "steps", "float32", REAL)
    return program.Program(outline, sizes, 132, team_size)


@pytest.fixture
def compiler():
    if is_simulated():
        pytest.skip("NUMBA_ENABLE_CUDASIM removes numba-cuda's compiler")
    return pytest.importorskip("nbmlp.backends.cuda.compiler")


@functools.cache
def everything(runner, dtype):
    """A recipe with every head and operation, fused formulas, and folds along both axes."""
    driver = pytest.importorskip("nbmlp.backends.cuda.driver")
    recipe = recipe_of(steps.Plain((3, 4, 2)), runner, dtype)
    assert recipe.geometry == driver.geometry(np.dtype(dtype))
    kinds = [k for k in records.KINDS if runner == "steps" or k not in records.DENSE_PRODUCTS]
    kinds = [kind for kind in kinds if kind != "to_bfloat16" or dtype == "float32"]
    formulas = (*recipe.formulas, formula_of_every_operation(with_tally=True))
    return recipe._replace(kinds=tuple(kinds), formulas=formulas)


@pytest.mark.parametrize("capability", [(7, 5), (9, 0)], ids=["sm_75", "sm_90"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("runner", ["steps", "stage"])
def test_every_cuda_kernel_compiles(compiler, runner, dtype, capability):
    ptx = compiler.to_ptx(everything(runner, dtype), capability, "entry")
    assert compiler.to_binary(ptx, capability).startswith(b"\x7fELF")
    assert len(re.findall(r"\.param \.u64 entry_param", ptx)) == 2
    assert sum(map(int, re.findall(r"\.shared .*\[(\d+)\]", ptx))) <= 48 * 1024


def test_float32_cuda_code_has_no_doubles_but_its_tallies(compiler):
    recipe = recipe_of(steps.Dropout((3, 4, 2)))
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


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_cuda_step_divides_no_integers_and_loops_in_32_bits(compiler, is_sparse):
    ptx = compiler.to_ptx(recipe_of(steps.Plain((3, 4, 2), is_sparse)), (9, 0), "entry")
    assert not re.findall(r"\b(?:div|rem)\.[su]\d+|\b(?:min|max)\.[su]64", ptx)


def test_a_users_scalar_function_compiles_for_cuda(compiler):
    step = steps.Step((3, 3))
    step.outputs["out"] = nbmlp.elementwise(halvings, own_elu)(step.x).node
    recipe = recipe_of(step)
    assert compiler.to_binary(compiler.to_ptx(recipe, (7, 5), "entry"), (7, 5))


def test_a_cuda_binary_is_cached_on_disk(compiler, monkeypatch, tmp_path):
    driver = pytest.importorskip("nbmlp.backends.cuda.driver")
    monkeypatch.setenv("NBMLP_CACHE_DIR", str(tmp_path))
    recipe = everything("stage", "float32")._replace(kinds=("batch",), formulas=())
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
    recipe, before = everything("stage", "float32"), compiler.dispatcher.get_current_device
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda cc: compiler.to_ptx(recipe, cc, "entry"), [(7, 5), (9, 0)]))
    assert compiler.dispatcher.get_current_device is before


SHAPES = [((20, 64, 64, 2), 32), ((784, 300, 1024, 10), 500), ((1, 1, 1, 1), 1)]


def test_a_cuda_kernel_depends_on_no_width():
    programs = [scheduled(steps.Plain(widths), batch_size) for widths, batch_size in SHAPES]
    assert len({each.outline.recipe for each in programs}) == 1


@pytest.mark.parametrize(
    ("widths", "n_stages"),
    [((20, 64, 64, 2), 2), ((54, 100, 7), 2), ((784, 100, 10), 3), ((54, 256, 256, 256, 7), 7)],
)
def test_narrow_layers_share_a_cuda_stage(widths, n_stages):
    assert len(scheduled(steps.Plain(widths), 200).stages) == n_stages


@pytest.mark.parametrize("kind", [steps.Plain, steps.BatchNorm, steps.Entangled, steps.Moves])
@pytest.mark.parametrize("team_size", [None, 1, 5, 44])
def test_cuda_tasks_follow_the_blocks_and_fit_shared_memory(kind, team_size):
    for (widths, batch_size), is_sparse in itertools.product(SHAPES, [False, True]):
        scheduled_step = scheduled(kind(widths, is_sparse), batch_size, team_size)
        assignments = [a for stage in scheduled_step.stages for a in stage.assignments]
        assert len(assignments) == len(scheduled_step.outline.pieces)
        for piece, tiling, blocks in assignments:
            rows, columns = (scheduled_step.sizes[axis] for axis in piece.call.shape)
            n_tasks = math.ceil(rows / tiling.height) * math.ceil(columns / tiling.span)
            assert len(set(blocks)) == len(blocks) == n_tasks
            assert max(blocks) < (team_size or 132)
            if piece.kind in records.PRODUCTS:
                assert (
                    2 ** (tiling.width_bits + tiling.height_bits + tiling.sharing_bits) <= REAL.tile
                )
                assert tiling.n_slices <= records.MOST_SLICES
        words = scheduled_step.link(lambda target: (0, 0))
        assert words[records.AGENDAS] + words[records.AGENDA_SIZE] <= records.SHARED_WORDS


def test_an_axis_too_long_for_cuda_is_refused():
    with pytest.raises(ValueError, match="at most 134,217,728 long, not 268,435,456"):
        scheduled(steps.Plain((2**28, 1, 1), sparse=True), 4)


@pytest.fixture
def check(simulator, monkeypatch):
    monkeypatch.setenv("NBMLP_CUDA_RUNNER", "cooperative")

    def check(step, batch_size, n_rows):
        with contextlib.closing(Placement(0).open(np.float32, step.graph.sizes)) as workspace:
            Trial(step, batch_size, n_rows).check(workspace)

    return check


def test_cuda_products_in_tiles_and_long_sums(check, monkeypatch):
    monkeypatch.setattr(schedule, "BARRIER", -math.inf)
    check(steps.Plain((17, 9, 3)), 18, 19)


def test_a_cuda_chain_of_several_tiles(check, monkeypatch):
    monkeypatch.setattr(schedule, "BARRIER", math.inf)
    check(steps.Plain((2, 35, 2)), 5, 5)


def test_a_sparse_batch_larger_than_cudas_shared_memory(check, simulator, monkeypatch):
    monkeypatch.setattr(simulator, "n_multiprocessors", 1)
    check(steps.Plain((30, 2, 2), sparse=True), 70, 75)


def test_a_cuda_program_too_long_for_shared_memory(check, monkeypatch):
    monkeypatch.setattr(records, "SHARED_WORDS", 1)
    check(steps.Plain((3, 4, 2)), 5, 7)


def test_a_real_gpus_block_on_the_cuda_simulator(check, simulator, monkeypatch):
    monkeypatch.setattr(simulator, "block", records.Geometry(32, 8))
    monkeypatch.setattr(simulator, "n_multiprocessors", 1)
    check(steps.Plain((9, 5, 2)), 5, 5)


def test_the_cuda_simulator_finds_a_missing_barrier(check, monkeypatch):
    monkeypatch.setattr(schedule, "group_into_stages", lambda pieces, chained: [pieces])
    with pytest.raises(KernelFault, match="race"):
        check(steps.Plain((3, 4, 2)), 9, 9)


def test_the_cuda_simulator_finds_a_bad_access(check, monkeypatch):
    monkeypatch.setattr("nbmlp.backends.cuda.routines.check_rows", lambda *a: a[-1].fill(99))
    with pytest.raises(KernelFault, match="bad access"):
        check(steps.Plain((3, 4, 2)), 4, 4)
