"""Pipeline traces for Konata and for gem5's o3-pipeview.py, squashed instructions included."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from wrongpath.machine.events import NEVER, Event, Events, Flag, Kind, name_of
from wrongpath.machine.simulation import Simulation

# o3-pipeview.py assumes this, whatever the clock. Konata works it out.
TICKS_PER_CYCLE = 1000
STAGES = ("fetch", "decode", "rename", "dispatch", "issue", "complete")
ISSUE = STAGES.index("issue")
KANATA_STAGES = ("F", "Dc", "Rn", "Ds", "X", "Cm")


@dataclass
class Flight:
    """One instruction's way through the pipeline."""

    event: Event
    label: str
    end: int = NEVER  # when it retires or is squashed

    def cycles(self) -> list[int]:
        """Of each stage that it reaches.

        The engine has no decode or rename, so those are placed just after fetch and just before
        dispatch. The viewers need completion after issue, so an instruction that takes no time or
        has its result from rename is shown to take a cycle.
        """
        event = self.event
        times = [event.fetch, event.fetch + 1, event.dispatch - 1, event.dispatch, event.issue]
        times = list(itertools.accumulate(times, max))
        times.append(max(event.complete, times[-1] + 1))
        return [time for time in times if not event.depth or time <= max(self.end, times[0])]


def flights(simulation: Simulation, batches: Iterable[Events]) -> list[Flight]:
    done: list[Flight] = []
    unsquashed: list[Flight] = []
    retired: dict[int, int] = {}  # by CPU
    for events in batches:
        labels: dict[tuple[int, int], str] = {}
        for event in map(Event, events):
            if event.kind == Kind.INSTRUCTION:
                if (key := (event.pc, event.code)) not in labels:
                    name, _, file = name_of(simulation, event).partition(" (")
                    symbol = name[:60] + " (host)" * (file == "host)")
                    labels[key] = f"{event.assembly}{symbol and f'  <{symbol}>'}"
                done.append(flight := Flight(event, labels[key]))
                if event.depth:
                    unsquashed.append(flight)
                else:
                    earliest = max(flight.cycles()[-1], retired.get(event.cpu, 0))
                    flight.end = retired[event.cpu] = max(event.retire, earliest)
            while (
                event.kind == Kind.SQUASH
                and unsquashed
                and unsquashed[-1].event.depth >= event.depth
            ):
                flight = unsquashed.pop()
                flight.end = max(event.fetch, flight.event.fetch)
    return done


def o3_pipeview(all_flights: list[Flight]) -> Iterator[str]:
    """The format has no field for a CPU, so the flights must be of one."""
    for number, flight in enumerate(all_flights, start=1):
        event = flight.event
        ticks = [cycle * TICKS_PER_CYCLE for cycle in flight.cycles()] + [0] * len(STAGES)
        label = flight.label.replace(":", " ")  # the tools split a line at its colons
        yield f"O3PipeView:fetch:{ticks[0]}:0x{event.pc:08x}:0:{number}:{label}\n"
        for stage, tick in zip(STAGES[1:], ticks[1:], strict=False):
            yield f"O3PipeView:{stage}:{tick}\n"
        retired = 0 if event.depth else flight.end * TICKS_PER_CYCLE
        yield f"O3PipeView:retire:{retired}:store:{retired if event.has(Flag.STORES) else 0}\n"


def kanata(all_flights: list[Flight]) -> Iterator[str]:
    # Konata forgets an instruction at its R, so within a cycle those come last.
    commands = sorted(_kanata_commands(all_flights), key=lambda each: (each[0], each[1][0] == "R"))
    now = commands[0][0] if commands else 0
    yield f"Kanata\t0004\nC=\t{now}\n"
    retired = 0
    for cycle, text in commands:
        if cycle > now:
            yield f"C\t{cycle - now}\n"
            now = cycle
        if text.startswith("R"):
            text, retired = text.format(retired), retired + text.endswith("0\n")
        yield text


def _kanata_commands(all_flights: list[Flight]) -> Iterator[tuple[int, str]]:
    by_fetch = sorted(range(len(all_flights)), key=lambda n: all_flights[n].event.fetch)
    ids = {position: number for number, position in enumerate(by_fetch)}
    writers: dict[tuple[int, int], list[int]] = {}  # by CPU and register, the youngest last
    for position, flight in enumerate(all_flights):
        event, number, cycles = flight.event, ids[position], flight.cycles()
        yield (
            cycles[0],
            f"I\t{number}\t{position}\t{event.cpu}\nL\t{number}\t0\t{event.pc:x}: {flight.label}\n",
        )
        if note := _tooltip(event):
            yield cycles[0], f"L\t{number}\t1\t{note}\n"
        for stage, cycle in zip(KANATA_STAGES, cycles, strict=False):
            yield cycle, f"S\t{number}\t0\t{stage}\n"
        reads, writes = event.dataflow()
        for register in (*reads, *writes):
            stack = writers.setdefault((event.cpu, register), [])
            while (
                stack
                and all_flights[stack[-1]].event.depth
                and all_flights[stack[-1]].end <= event.fetch
            ):
                stack.pop()
        producers = {stack[-1] for register in reads if (stack := writers[event.cpu, register])}
        for producer in sorted(producers):
            older = all_flights[producer]
            if len(cycles) > ISSUE and older.event.fetch <= cycles[ISSUE] <= older.end:
                yield cycles[ISSUE], f"W\t{number}\t{ids[producer]}\t0\n"
        for register in writes:
            writers[event.cpu, register].append(position)
        yield flight.end, f"R\t{number}\t{{}}\t{int(event.depth > 0)}\n"


def _tooltip(event: Event) -> str:
    notes = {
        f"loads {event.address:#x}": event.has(Flag.LOADS) and event.issue < NEVER,
        f"stores {event.other:#x}": event.has(Flag.STORES),
        "renamed from a store": event.renamed,
        "fills a line": event.has(Flag.FILLED),
        "reads the secret": event.has(Flag.WATCHED),
        "faults": event.has(Flag.FAULTED),
    }
    return ", ".join(text for text, applies in notes.items() if applies)
