"""The kernel that walks a program: whole steps in one cooperative launch, or a single call."""

import functools
from typing import Any

import numpy as np

from nbmlp.backends.cuda import records as r
from nbmlp.backends.cuda.kernels import formula, moves, product, sparse
from nbmlp.backends.cuda.kernels.dialect import Dialect, Function

_LAST_PRODUCT = len(r.PRODUCTS) - 1
_BY_ROWS, _BY_COLUMNS, _SPARSE_TN = map(r.KINDS.index, ("by_rows", "by_columns", "sparse_tn"))


def _nothing(dialect: Dialect) -> Function:
    """Stand in for the device functions that a recipe does not need."""
    return dialect.jit(lambda *arguments: 0.0)


def _build_moves(dialect: Dialect) -> Function:
    """Make the function that runs whichever of the recipe's simple heads a call names."""

    def either(otherwise: Function, item: tuple[str, Function]) -> Function:
        kind, head = r.KINDS.index(item[0]), item[1]

        @dialect.jit
        def move(words: Any, call: int, step: Any, shape: Any, row: int, columns: Any) -> None:
            if words[call + r.KIND] == kind:
                head(words, call, step, shape, row, columns)
            else:
                otherwise(words, call, step, shape, row, columns)

        return move

    heads = moves.build(dialect) | sparse.build_moves(dialect)
    used = [(kind, head) for kind, head in heads.items() if kind in dialect.recipe.kinds]
    return functools.reduce(either, used, _nothing(dialect))


def _build_call(dialect: Dialect) -> Function:
    """Make ``run_call(words, call, step, scratch)``: this block's tasks, and their tally."""
    recipe, jit, thread, quotient = dialect.recipe, dialect.jit, dialect.thread, dialect.quotient
    block, n_blocks = dialect.block, dialect.n_blocks
    (lanes, warps), threads, zero = recipe.geometry, recipe.geometry.threads, recipe.dtype.type(0)
    move, apply = _build_moves(dialect), formula.build_dispatch(dialect, with_head=False)
    multiply = backward = _nothing(dialect)
    if set(r.PRODUCTS) & set(recipe.kinds):
        multiply = product.build(dialect, formula.build_dispatch(dialect, with_head=True))
    if "sparse_tn" in recipe.kinds:
        backward = sparse.build_backward(dialect)

    @jit
    def length(recorded: int, step: Any) -> int:
        return step[1] if recorded == r.THIS_BATCH else recorded

    @jit
    def run_task(
        words: Any, call: int, step: Any, scratch: Any, shape: Any, top: int, left: int
    ) -> float:
        kind, height, (rows, columns, _) = words[call + r.KIND], words[call + r.HEIGHT], shape
        right = min(left + words[call + r.SPAN], columns)
        if kind <= _LAST_PRODUCT:
            return multiply(words, call, step, scratch, shape, top, left, right)
        if kind == _SPARSE_TN:
            backward(words, call, step, scratch, columns, top, min(top + height, rows))
            return 0.0
        if kind == _BY_COLUMNS:  # a lane for each column, and the warps share its rows
            peer, start, n_members, stride = thread() % lanes, thread() // lanes, warps, lanes
            outer, is_active, stop = left + peer, left + peer < columns, rows
        else:  # neighbouring threads share a row
            n_members, stride = quotient(threads, height), 1
            position = quotient(thread(), n_members)
            peer, outer, is_active = position * n_members, top + position, top + position < rows
            start, stop = left + thread() - peer, right
        if kind in (_BY_ROWS, _BY_COLUMNS):
            group = (
                outer,
                is_active,
                start,
                stop if is_active else 0,
                n_members,
                peer,
                stride,
                min(n_members, stop),
            )
            return apply(
                words[call + r.FORMULA],
                words,
                words[call + r.OPERANDS],
                step[0],
                zero,
                scratch,
                group,
            )
        if is_active:
            move(words, call, step, shape, outer, (start, stop, n_members))
        return 0.0

    @jit
    def run_call(words: Any, call: int, step: Any, scratch: Any) -> float:
        rows, columns = length(words[call + r.ROWS], step), length(words[call + r.COLUMNS], step)
        shape, total = (rows, columns, length(words[call + r.DEPTH], step)), 0.0
        height, span = words[call + r.HEIGHT], words[call + r.SPAN]
        down = quotient(rows + height - 1, height)
        across = quotient(columns + span - 1, span)
        first = block() - words[call + r.FIRST_BLOCK]
        for task in range(first + n_blocks() if first < 0 else first, down * across, n_blocks()):
            i = quotient(task, across)
            total += run_task(
                words, call, step, scratch, shape, i * height, (task - i * across) * span
            )
        return total

    return run_call


def build(dialect: Dialect) -> Function:
    """Make the recipe's kernel, as a plain function of a program's address and one more integer."""
    recipe, jit, thread, sync = dialect.recipe, dialect.jit, dialect.thread, dialect.sync
    block, n_blocks, arrive, count = dialect.block, dialect.n_blocks, dialect.arrive, dialect.count
    (lanes, warps), threads = recipe.geometry, recipe.geometry.threads
    int64_at, doubles_at, run_call = (
        dialect.pointer(np.int64),
        dialect.pointer(np.float64),
        _build_call(dialect),
    )
    has_product, team = set(r.PRODUCTS) & set(recipe.kinds), dialect.team
    shared_reals = dialect.shared(
        recipe.dtype, product.scratch_size(recipe.geometry) if has_product else threads
    )
    shared_words = dialect.shared(np.int64, r.SHARED_WORDS)

    @jit
    def copy_program(address: int) -> Any:
        words, source = shared_words(), int64_at(address)
        for i in range(thread(), source[r.N_WORDS], threads):
            words[i] = source[i]
        sync()
        return words

    open_program = copy_program if recipe.shares_program else int64_at

    @jit
    def find_step(words: Any, number: int) -> tuple[int, int, int, int]:
        control, before = int64_at(words[r.CONTROL]), number * words[r.BATCH_SIZE]
        size = min(words[r.BATCH_SIZE], control[r.N_SAMPLES] - before)
        return number, size, control[r.SAMPLES] + 8 * before, control[r.POSITION] + before

    @jit
    def keep_tally(words: Any, total: float) -> None:
        """Store this thread's running total, and sum each warp's for the host."""
        tallies = doubles_at(words[r.TALLIES] + 8 * block() * threads)
        tallies[thread()] = total
        sync()
        if thread() < warps:
            summary = 0.0
            for lane in range(lanes):
                summary += tallies[thread() * lanes + lane]
            doubles_at(words[r.SUMMARIES])[block() * warps + thread()] = summary

    @jit
    def count_steps(words: Any, n_steps: int) -> None:
        if block() == 0 and thread() == 0:
            control = int64_at(words[r.CONTROL])
            control[r.CURSOR] += n_steps
            control[r.N_STEPS_RUN] += n_steps

    def run_steps(program: int, n_steps: int) -> None:
        if n_steps == 0:  # then `program` lists both arguments for each team
            arguments = int64_at(program + 16 * team())
            program, n_steps = arguments[0], arguments[1]
        words, scratch = open_program(program), shared_reals()
        first, arrivals = int64_at(words[r.CONTROL])[r.CURSOR], words[r.CONTROL] + 8 * r.ARRIVALS
        total, expected = (
            doubles_at(words[r.TALLIES])[block() * threads + thread()],
            first * words[r.N_STAGES] * n_blocks(),
        )
        for number in range(first, first + n_steps):
            step = find_step(words, number)
            for call in range(r.HEADER, words[r.CALLS_END], r.CALL):
                total += run_call(words, call, step, scratch)
                sync()
                if words[call + r.ENDS_STAGE]:
                    # A cooperative launch runs every block at once, so this wait always ends.
                    expected += n_blocks()
                    if thread() == 0:
                        arrive(arrivals)
                        while count(arrivals) < expected:
                            pass
                    sync()
        keep_tally(words, total)
        count_steps(words, n_steps)

    def run_one(program: int, call: int) -> None:
        words = int64_at(program)
        if call == words[r.CALLS_END]:
            count_steps(words, 1)
            return
        total = run_call(
            words, call, find_step(words, int64_at(words[r.CONTROL])[r.CURSOR]), shared_reals()
        )
        if words[call + r.HAS_TALLY]:
            keep_tally(words, doubles_at(words[r.TALLIES])[block() * threads + thread()] + total)

    return run_steps if recipe.runner == "steps" else run_one
