"""The kernel that follows a program: whole steps in one cooperative launch, or a single stage.

The device functions pass these tuples to each other:

- `samples`: the address of the run's row numbers, and how many there are;
- `step`: its number, its batch's size, and the address of that batch's row numbers;
- `box` and `tile`: a top row, a bottom one, a left column and a right one, as in a slice.
"""

import functools
from typing import Any

import numpy as np

from nbmlp.backends.cuda import records as r
from nbmlp.backends.cuda.kernels import formula, moves, product, sparse
from nbmlp.backends.cuda.kernels.dialect import Dialect, Function

_FORMULA = r.KINDS.index("formula")  # the products come before it, and the other heads after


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

    heads = moves.build(dialect) | {"sparse_batch": sparse.build_batch(dialect)}
    used = [(kind, head) for kind, head in heads.items() if kind in dialect.recipe.kinds]
    return functools.reduce(either, used, _nothing(dialect))


def _build_stage(dialect: Dialect) -> Function:
    """Make the function that does a block's tasks of one stage, and adds up their tallies."""
    recipe, jit, thread, sync = dialect.recipe, dialect.jit, dialect.thread, dialect.sync
    threads, index, wide = recipe.geometry.threads, dialect.index, dialect.wide
    move, apply = _build_moves(dialect), formula.build_dispatch(dialect, with_head=False)
    multiply = _nothing(dialect)
    if set(r.PRODUCTS) & set(recipe.kinds):
        multiply = product.build(dialect, formula.build_dispatch(dialect, with_head=True))

    @jit
    def length(recorded: int, step: Any) -> int:
        return step[1] if recorded == r.THIS_BATCH else recorded

    @jit
    def run_task(
        words: Any, task: int, number: int, samples: Any, scratch: Any, total: float
    ) -> float:
        call, batch_size = words[task + r.CALL], words[r.BATCH_SIZE]
        number += words[call + r.AHEAD]
        before = number * batch_size
        step = number, min(batch_size, samples[1] - before), samples[0] + 8 * wide(before)
        rows, columns = length(words[call + r.ROWS], step), length(words[call + r.COLUMNS], step)
        top, bottom = words[task + r.TOP], min(words[task + r.BOTTOM], rows)
        left, right = words[task + r.LEFT], min(words[task + r.RIGHT], columns)
        box, depth = (top, bottom, left, right), length(words[call + r.DEPTH], step)
        kind, width_bits = words[call + r.KIND], words[call + r.WIDTH_BITS]
        if kind < _FORMULA:
            return multiply(words, call, step, scratch, depth, box, total)
        if kind == _FORMULA:
            which, operands = words[call + r.FORMULA], call + r.OPERANDS
            no_partials = index(0), index(0)
            total += apply(which, words, operands, number, scratch, box, width_bits, no_partials)
        else:
            row, width = top + (thread() >> width_bits), 1 << width_bits
            while row < bottom:
                start = left + (thread() & (width - 1))
                move(words, call, step, (rows, columns, depth), row, (start, right, width))
                row += threads >> width_bits
        sync()
        return total

    @jit
    def run_stage(
        program: Any, stage: int, number: int, samples: Any, scratch: Any, total: float
    ) -> float:
        words, agenda = program
        task, stop = agenda + words[agenda + stage], agenda + words[agenda + stage + 1]
        while task < stop:
            total = run_task(words, task, number, samples, scratch, total)
            task += r.TASK
        return total

    return run_stage


def _build_opener(dialect: Dialect) -> Function:
    """Make the function from a program's address to its words, and where this block's agenda is."""
    recipe, thread, block, sync = dialect.recipe, dialect.thread, dialect.block, dialect.sync
    int32_at, threads = dialect.pointer(np.int32), recipe.geometry.threads
    shared_words = dialect.shared(np.int32, r.SHARED_WORDS)

    @dialect.jit
    def open_in_place(address: int) -> tuple[Any, int]:
        words = int32_at(address)
        return words, words[r.AGENDAS] + block() * words[r.AGENDA_SIZE]

    @dialect.jit
    def open_copy(address: int) -> tuple[Any, int]:
        source, own = open_in_place(address)
        words, agenda, i = shared_words(), source[r.AGENDAS], thread()
        while i < agenda + source[r.AGENDA_SIZE]:
            words[i] = source[i if i < agenda else i - agenda + own]
            i += threads
        sync()
        return words, agenda

    return open_copy if recipe.shares_program else open_in_place


def build(dialect: Dialect) -> Function:
    """Make the recipe's kernel, as a plain function of a program's address and one more integer."""
    recipe, jit, thread, sync = dialect.recipe, dialect.jit, dialect.thread, dialect.sync
    block, n_blocks, arrive, count = dialect.block, dialect.n_blocks, dialect.arrive, dialect.count
    index, wide, address, shuffle = dialect.index, dialect.wide, dialect.address, dialect.shuffle
    (lanes, warps), threads, team = recipe.geometry, recipe.geometry.threads, dialect.team
    int64_at, doubles_at = dialect.pointer(np.int64), dialect.pointer(np.float64)
    open_program, run_stage = _build_opener(dialect), _build_stage(dialect)
    has_product, lane_bits = set(r.PRODUCTS) & set(recipe.kinds), lanes.bit_length() - 1
    n_reals = product.scratch_size(recipe.geometry) if has_product else threads
    shared_reals = dialect.shared(recipe.dtype, n_reals)

    @jit
    def read_control(words: Any) -> tuple[int, Any]:
        """Give this block's next step, and the address and number of the run's samples."""
        control = int64_at(address(words, r.CONTROL))
        samples = control[r.SAMPLES], index(control[r.N_SAMPLES])
        return index(control[r.CURSORS + block()]), samples

    @jit
    def own_tally(words: Any) -> Any:
        """Each thread keeps a running total, which so does not depend on how steps are launched."""
        return doubles_at(address(words, r.TALLIES) + 8 * wide(block() * threads + thread()))

    @jit
    def report(words: Any, n_steps: int, total: float) -> None:
        """Count the steps that have been taken, and sum each warp's tallies for the host."""
        status, offset = address(words, r.STATUS), index(lanes >> 1)
        while offset > 0:
            total += shuffle(total, offset)
            offset >>= 1
        if thread() & (lanes - 1) == 0:
            doubles_at(status)[r.SUMS + block() * warps + (thread() >> lane_bits)] = total
        sync()  # every thread has read the cursor
        if thread() == 0:
            int64_at(address(words, r.CONTROL))[r.CURSORS + block()] += n_steps
            if block() == 0:
                int64_at(status)[r.N_STEPS_RUN] += n_steps

    @jit
    def wait_for_team(words: Any, n_stages_done: int) -> None:
        # A cooperative launch runs every block at once, so this wait always ends.
        if thread() == 0:
            arrivals = address(words, r.CONTROL) + 8 * r.ARRIVALS
            arrive(arrivals)
            while count(arrivals) < wide(n_stages_done) * n_blocks():
                pass
        sync()

    def run_steps(program_address: int, n_steps: int) -> None:
        if n_steps == 0:  # then the address lists both arguments for each team
            arguments = int64_at(program_address + 16 * team())
            program_address, n_steps = arguments[0], arguments[1]
        program, scratch = open_program(program_address), shared_reals()
        words = program[0]
        number, samples = read_control(words)
        stop, stage, total = number + index(n_steps), index(0), own_tally(words)[0]
        if number == 0:  # one more stage, as if of the step before, fetches the first batch
            number, stage, total = index(-1), words[r.N_STAGES], 0.0
        while number < stop:
            total = run_stage(program, stage, number, samples, scratch, total)
            stage += 1
            if stage >= words[r.N_STAGES]:
                number, stage = number + 1, index(0)
            if n_blocks() > 1:
                wait_for_team(words, number * words[r.N_STAGES] + stage + 1)
        own_tally(words)[0] = total
        report(words, n_steps, total)

    def run_one(program_address: int, stage: int) -> None:
        program = open_program(program_address)
        words = program[0]
        number, samples = read_control(words)
        total = run_stage(program, index(stage), number, samples, shared_reals(), 0.0)
        if number == 0 and stage == 0:
            own_tally(words)[0] = total
        elif total != 0:
            own_tally(words)[0] += total
        if stage == words[r.N_STAGES] - 1:
            report(words, 1, own_tally(words)[0])

    return run_steps if recipe.runner == "steps" else run_one
