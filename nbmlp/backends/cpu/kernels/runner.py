"""The loop over steps that every thread of a team runs.

A phase ends when its parts are done, not when all threads arrive. Each thread claims its own part
and, after a short wait, any part that nobody has claimed. So a thread that the system has paused,
or that never starts, delays nothing unless it holds a part.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from nbmlp.backends.cpu import shares
from nbmlp.backends.cpu.kernels.arguments import Area, Matrix
from nbmlp.backends.cpu.kernels.lanes import (
    INT32,
    INT64,
    Lanes,
    Variable,
    Vector,
    call,
    vector_code,
)
from nbmlp.backends.cpu.kernels.memory import (
    apply_formula,
    call_at,
    call_kernel,
    inlined,
    int64_at,
    job_at,
    length,
    step_at,
    subroutine,
)
from nbmlp.backends.cpu.records import CALL, FLAG_STRIDE
from nbmlp.backends.cpu.target import Target

_CALL_SIZE = CALL.itemsize
# In spins of about 20 ns. Taking a part from a thread that is only just late would drag the
# part's data into another cache.
_SPINS_BEFORE_CLAIMING, _SPINS_BEFORE_YIELDING = 200, 4000


def _pointer(address: Lanes) -> Any:
    return address.builder.inttoptr(address.value, INT64.as_pointer())


def _acquire(address: Lanes) -> Lanes:
    return address.wrap(address.builder.load_atomic(_pointer(address), "acquire", 8))


def _release(address: Lanes, value: Lanes) -> None:
    address.builder.store_atomic(value.value, _pointer(address), "release", 8)


def _claim(address: Lanes, phase: Lanes) -> Lanes:
    """Move a part's claim from `phase` to the next, and tell whether this thread did so."""
    builder = address.builder
    outcome = builder.cmpxchg(_pointer(address), phase.value, (phase + 1).value, "monotonic")
    return address.wrap(builder.zext(builder.extract_value(outcome, 1), INT64))


acquire, release = vector_code(_acquire, returns=True), vector_code(_release)
claim = vector_code(_claim, returns=True)


def _processor_controls(target: Target) -> tuple[Any, Any, Any, int]:
    """Make ``get_mode(0)``, ``set_mode(mode)``, ``pause(0)``, and the flush-to-zero mode bits."""

    def get_mode(zero: Lanes) -> Lanes:
        if target.is_arm:
            return zero.wrap(call(zero.builder, "llvm.aarch64.get.fpcr", INT64, []))
        slot = Variable(zero.wrap(INT32(0)))
        if target.is_x86:
            call(zero.builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), [slot.pointer])
        return slot.get().convert("zext", INT64)

    def set_mode(mode: Lanes) -> None:
        if target.is_arm:
            call(mode.builder, "llvm.aarch64.set.fpcr", ir.VoidType(), [mode.value])
        elif target.is_x86:
            slot = Variable(mode.convert("trunc", INT32))
            call(mode.builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), [slot.pointer])

    def pause(zero: Lanes) -> None:
        if target.is_arm:
            call(zero.builder, "llvm.aarch64.isb", ir.VoidType(), [INT32(15)])
        elif target.is_x86:
            call(zero.builder, "llvm.x86.sse2.pause", ir.VoidType(), [])

    flush = 1 << 24 if target.is_arm else 0x8040
    return vector_code(get_mode, returns=True), vector_code(set_mode), vector_code(pause), flush


_span, _column_groups = subroutine(shares.span), subroutine(shares.column_groups)


@inlined
def _share(call: Any, step: Any, part: int, column_grain: int) -> Area:
    """Find a part's share of a call, which may be empty."""
    rows, columns = length(call.rows, step.size), length(call.columns, step.size)
    if step.n_parts == 1:
        return Area(0, rows, 0, columns)
    if call.by_columns:
        return Area(0, rows, *_span(columns, column_grain, part, step.n_parts))
    if not call.stands_alone:
        top, bottom = _span(rows, shares.ROW_GRAIN, part, step.n_parts)
        return Area(top, bottom, 0, columns)
    n_groups = _column_groups(rows, columns, call.block_columns, step.n_parts)
    top, bottom = _span(rows, shares.ROW_GRAIN, part // n_groups, step.n_parts // n_groups)
    return Area(top, bottom, *_span(columns, call.block_columns, part % n_groups, n_groups))


@inlined
def _run_part(job: Any, part: int, phase: int) -> None:
    """Do one part's share of each call in a phase. Phases are counted from the job's start."""
    step_address = job.parts + part * job.part_stride
    step, starts = step_at(step_address), int64_at(job.phases)
    step.number = phase // job.n_phases
    step.position = (job.first_step + step.number) * job.batch_size
    step.samples = job.samples + 8 * step.position
    step.remaining = job.n_samples - step.position
    step.upcoming_end = 0
    step.n_parts = job.n_parts
    step.size = min(job.batch_size, step.remaining)
    for number in range(starts[phase % job.n_phases], starts[phase % job.n_phases + 1]):
        address = job.calls + number * _CALL_SIZE
        call = call_at(address)
        area = _share(call, step, part, job.grain)
        if area.top >= area.bottom or area.left >= area.right:
            continue
        if call.head:
            step.left, step.right = area.left, area.right
            call_kernel(call.head, address, step_address, area.top, area.bottom)
        else:
            apply_formula(call, step, Matrix(0, 0), area)


def build(vector: Vector) -> Callable[[int, int], None]:
    """Run a JOB to its end, with whichever other threads join in."""
    get_mode, set_mode, pause, flush_to_zero = _processor_controls(vector.target)

    def run(job_address: int, thread: int) -> None:
        job, mode = job_at(job_address), get_mode(0)
        # Adam's moments decay into subnormal numbers, on which arithmetic can be far slower.
        set_mode(mode | flush_to_zero)
        n_phases, phase, patience = job.n_steps * job.n_phases, 0, _SPINS_BEFORE_CLAIMING
        while phase < n_phases:
            reached = n_phases
            for offset in range(job.n_parts):
                part = (thread + offset) % job.n_parts
                claimed = job.flags + 2 * part * FLAG_STRIDE
                finished, spins = claimed + FLAG_STRIDE, 0
                while acquire(finished) <= phase:
                    if spins == (patience if offset else 0):
                        mine = claim(claimed, phase)
                        if mine:
                            _run_part(job, part, phase)
                            release(finished, phase + 1)
                        if offset:  # do not wait again for a thread that is away
                            patience = 0 if mine else _SPINS_BEFORE_CLAIMING
                    elif spins < _SPINS_BEFORE_YIELDING:
                        pause(0)
                    else:
                        call_kernel(job.give_way)
                    spins += 1
                reached = min(reached, acquire(finished))
            phase = reached
        if thread == 0:
            int64_at(job.counter)[0] = job.counted
        set_mode(mode)

    return run
