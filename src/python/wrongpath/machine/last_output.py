"""Saves what is still in the guest when a run is cut short, as by `m5 exit` or a limit.

The launcher is told to kill every program. It then passes on the rest of their output, and init
sends the files to fetch, as after any other ending. A fork does this, so the machine stays as it
was when the run ended.
"""

import functools
import io
from dataclasses import dataclass

from wrongpath._engine import HELD_NUMBERS, Line, Stop
from wrongpath.machine import m5ops
from wrongpath.machine.streams import Streams
from wrongpath.workers import Failure, run_apart

# To kill the programs. Freeing all of the largest RAM takes a fraction of this.
MOST_CYCLES = 2 * 10**9
# The launcher may not have been listening yet, so it is told again after each slice.
SLICE = 1_000_000


@dataclass
class LastOutput:
    stdout: bytes = b""
    stderr: bytes = b""
    fetched: bytes = b""
    problem: str = ""


def last_output(run: m5ops.Served) -> LastOutput:
    result = run_apart(functools.partial(_collect, run))
    return LastOutput(problem=result.message) if isinstance(result, Failure) else result


def _collect(run: m5ops.Served) -> LastOutput:
    machine, state = run.machine, run.state
    stdout, stderr = io.BytesIO(), io.BytesIO()
    run.streams = Streams(stdout=stdout, stderr=stderr)
    machine.detailed = False
    machine.listen(None)
    machine.record_events(False)
    # Until they die, programs make no system call, and so neither print nor write a file.
    machine.hold_system_calls(dict.fromkeys(range(HELD_NUMBERS), 0), state.launcher or 0)
    deadline, problem = machine.cycle + MOST_CYCLES, ""
    stop, function = Stop.LIMIT, 0
    while not (state.ended and (function == m5ops.EXIT or not run.setup.job.fetch)):
        if stop == Stop.LIMIT and not state.ended:
            machine.pulse(Line.RING)
        stop, detail = machine.run(SLICE, SLICE, deadline)
        function = detail if stop == Stop.HYPERCALL else 0
        if function == m5ops.PROGRAM_ENDED:
            state.ended = True
            machine.hold_system_calls({}, 0)
        elif function == m5ops.SEND:
            m5ops.serve(run, function)
            deadline = machine.cycle + MOST_CYCLES if state.ended else deadline
        elif stop == Stop.HYPERCALL:
            machine.answer(0)
        elif stop not in (Stop.LIMIT, Stop.HELD) or machine.cycle >= deadline:
            problem = "the guest did not answer"
            break
    return LastOutput(stdout.getvalue(), stderr.getvalue(), bytes(run.fetched), problem)
