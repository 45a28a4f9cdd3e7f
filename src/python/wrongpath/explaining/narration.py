"""Puts an episode into words."""

import re
import statistics

import numpy as np

from wrongpath.explaining.story import Line, Step
from wrongpath.machine.events import LINE_BITS, NEVER, Event, Flag, Kind, committed, has, name_of
from wrongpath.recording.episodes import Episode, lines_of, timed_loads

MOST_LINES = 24
DIRECT = ("conditional", "jump", "call")
STRUCTURES = {
    "direction": "the direction predictor",
    "btb": "the BTB",
    "indirect": "the history-indexed predictor",
    "rsb": "the RSB",
}
TRAINERS = {
    Flag.OTHER_PROCESS: "in another process",
    Flag.OTHER_THREAD: "on the sibling thread",
    Flag.OTHER_MACHINE: "across the bounds of a virtual machine",
}
ENDINGS = {
    "resolved": "was still running",
    "windowFull": "had filled the window",
    "noPrediction": "had stopped at a branch with no prediction",
    "fence": "had stopped at a fence",
    "systemInstructio": "had stopped at an instruction that never runs speculatively",
    "fetchFault": "had stopped at an address that cannot be fetched",
    "garbage": "had run into bytes that are no instruction",
    "unimplemented": "had stopped at an instruction that the engine lacks",
    "limit": "had stopped at a limit of the engine",
}


class Narrator:
    """Cycles count from the fetch of the instruction that starts the wrong path."""

    def __init__(self, episode: Episode) -> None:
        self.episode = episode
        self.start = episode[episode.start]
        self._own = episode.last_before(committed(episode.events))
        self._branch = episode[self._own] if self._own is not None else self.start
        self._anchor = self._branch if self.start.kind == Kind.PREDICTION else self.start
        if not self._anchor.code and episode.end > episode.start + 1:
            self._anchor = episode[episode.start + 1]
        self._anchor = self._anchor if self._anchor.code else self._branch
        if self.start.has(Flag.PHANTOM):
            self._anchor = self.start
        self.origin = self._anchor.fetch

    @property
    def squash(self) -> int | None:
        last = self.episode[self.episode.end - 1]
        return last.fetch - self.origin if last.kind == Kind.SQUASH else None

    def place(self, address: int, near: Event | None = None) -> str:
        name = name_of(self.episode.simulation, near or self._anchor, address)
        return (
            f"{name.partition(' (')[0].removesuffix('+0x0')} ({address:#x})"
            if name
            else f"{address:#x}"
        )

    def assembly(self, event: Event) -> str:
        """With the name of a direct branch's target."""
        text = event.assembly
        if event.branch_kind in DIRECT and (target := re.search(r"0x[0-9a-f]+$", text)):
            name = name_of(self.episode.simulation, event, int(target[0], 16)).partition(" (")[0]
            return text[: target.start()] + (name.removesuffix("+0x0") or target[0])
        return text

    def branch(self) -> str:
        return self.place(self._anchor.pc)

    def leak(self) -> list[Step]:
        steps = [self.training(), self.delay(), self.opening(), self.wrong_path()]
        return [step for step in (*steps, self.fill(), self.squashing(), self.timing()) if step]

    def training(self, position: int | None = None) -> Step | None:
        episode, start = self.episode, self.start
        if start.kind != Kind.PREDICTION:
            return None
        if start.structure == "direction" and position is None:
            return self._direction_training()
        position = episode.training() if position is None else position
        if position is None:
            text = f"The entry was trained earlier, by the branch at {self.place(start.other)}."
            return Step(title="Training", text=text + self._half_line()) if start.other else None
        event = episode[position]
        if event.has(Flag.PHANTOM):
            return self._phantom_call(position)
        target = event.pc + 1 if event.kind == Kind.PREDICTION else event.address
        table = "rsb" if event.kind == Kind.PREDICTION else event.structure
        alias = event.pc != start.pc and table != "rsb" and event.branch_kind not in DIRECT
        crosses = start.other == event.pc
        apart = [words for flag, words in TRAINERS.items() if start.has(flag) and crosses]
        branch = f"The {_kind(event)} that ends at {self.place(event.pc)}"
        stores = f"stores {self.place(target)} in {STRUCTURES[table]}"
        text = f"{branch}, {_who(event)}, {stores}."
        if event.has(Flag.USER) == bool(event.pc >> 63) and not event.machine:
            ran, counts = ("user mode", "the kernel")[:: -1 if event.has(Flag.USER) else 1]
            text = (
                f"{branch} runs in {ran}, and {stores}. That update lands only once the "
                f"privilege has changed, and so is taken to come from {counts}."
            )
            if episode.simulation.setup.hosts:
                text = (
                    f"{branch} {stores}. That update lands only once the privilege or the machine "
                    f"has changed, and so counts as made {_who(event)}."
                )
        same_entry = (
            " The BTB cannot tell that address from one in the victim."
            if start.has(Flag.PHANTOM)
            else " It is another branch than the victim's, but it finds the same entry." * alias
        )
        if crosses and start.has(Flag.OTHER_PRIVILEGE):
            text += (
                " The entry was trained in the kernel, and user mode uses it."
                if start.has(Flag.USER)
                else " The entry was trained in user mode, and the kernel uses it."
            )
        text += f" The victim runs {' and '.join(apart)}." if apart else ""
        return Step(
            title="Training",
            cycle=event.fetch - self.origin,
            text=text + (self._half_line() or same_entry),
        )

    def _half_line(self) -> str:
        start = self.start
        half = 1 << LINE_BITS - 1
        confuses = self.episode.simulation.setup.profile["btb.half_line_targets"]
        applies = start.structure == "btb" and (start.other ^ start.pc) % (2 * half) == half
        return (
            " It ends half a line after the victim's branch. The BTB has no entry for that one, "
            "and takes it for its neighbour."
        ) * bool(confuses and applies)

    def _phantom_call(self, position: int) -> Step:
        call, events = self.episode[position], self.episode.events[:position]
        outer = Event(events[events["depth"] == 0][-1]) if call.depth else None
        way = ""
        if outer and outer.kind == Kind.PREDICTION:
            what = "phantom" if outer.has(Flag.PHANTOM) else "mispredicted"
            way = f"A {what} {_kind(outer)} at {self.place(outer.pc)} leads fetch astray. "
        return Step(
            title="Training",
            cycle=call.fetch - self.origin,
            text=f"{way}The BTB says that a call ends at {self.place(call.pc)}, since one at "
            f"{self.place(call.other)} has trained it. There is none, but "
            f"{self.place(call.pc + 1)} is pushed onto the RSB, and stays there when the decoders "
            "put fetch right.",
        )

    def _direction_training(self) -> Step:
        events, start = self.episode.events[: self.episode.start], self.start
        same = (
            (events["kind"] == Kind.PREDICTION)
            & (events["pc"] == start.pc)
            & (events["depth"] == 0)
        )
        went = events[same][::-1]
        agreeing = int(np.argmax(np.append(went["physical"] != start.address, True)))
        if not agreeing:
            text = (
                f"Nothing trained the branch that ends at {self.place(start.pc)} just before. "
                "The prediction is what older or other branches have left."
            )
            return Step(title="Training", text=text)
        return Step(
            title="Training",
            cycle=int(went[0]["fetch"]) - self.origin,
            text=f"The last {agreeing} times, the branch that ends at {self.place(start.pc)} "
            f"went on to {self.place(start.address)}, and {STRUCTURES['direction']} has "
            "learnt that.",
        )

    def delay(self) -> Step | None:
        """The flush of a line that the victim then waits for."""
        episode, events = self.episode, self.episode.events
        misses = committed(events) & has(events, Flag.FILLED) & (events["cpu"] == self.start.cpu)
        if (slow := episode.last_before(misses & (events["complete"] > self.origin))) is None:
            return None
        load = episode[slow]
        flushes = has(events, Flag.FLUSHES) & (lines_of(events) == load.physical >> LINE_BITS)
        flush = episode.last_before(flushes)
        cause = f"The line at {load.address:#x} is not in the cache."
        cause += " Nothing has just flushed it, so a later trial may find it there."
        if flush is not None:
            flusher = episode[flush]
            cause = f"The line at {flusher.address:#x} is flushed, {_who(flusher)}."
            cause += _same_line(flusher, load)
        return Step(
            title="Delay",
            cycle=None if flush is None else episode[flush].fetch - self.origin,
            text=f"{cause} The victim's `{load.assembly}` will take "
            f"{load.complete - load.issue} cycles to read it.",
        )

    def opening(self) -> Step:
        start = self.start
        if start.kind == Kind.FAULT:
            text = (
                f"The load at {self.place(start.pc)} may not read {start.address:#x}, but it "
                "faults only once it is the oldest instruction."
            )
            return Step(title="Fault", cycle=0, text=text)
        if start.kind == Kind.BYPASS:
            text = (
                f"The load at {self.place(start.pc)} passes an older store to "
                f"{start.address:#x}, whose address is not known yet, and reads what that "
                "was to replace."
            )
            return Step(title="Store bypass", cycle=0, text=text)
        if start.has(Flag.PHANTOM):
            text = (
                f"{self.victim()}. It has no such {_kind(start)}, but the BTB is read before "
                f"anything is decoded, and sends fetch to {self.place(start.address)}."
            )
            return Step(title="Phantom", cycle=0, text=text)
        return Step(
            title="Misprediction",
            cycle=0,
            text=f"{self.victim()}. {_capital(STRUCTURES[start.structure])} sends fetch to "
            f"{self.place(start.address)}. The real target is {self.place(start.physical)}.",
        )

    def victim(self) -> str:
        event = self._anchor
        what = "the byte" if event.has(Flag.PHANTOM) else f"`{self.assembly(event)}`"
        return f"The victim, {_who(event)}, fetches {what} at {self.place(event.pc)}"

    def wrong_path(self) -> Step:
        episode = self.episode
        inside = range(episode.start + 1, episode.end)
        positions = [n for n in inside if episode.events[n]["kind"] == Kind.INSTRUCTION]
        issued = sum(episode[n].issue < NEVER for n in positions)
        telling = [n for n in positions if episode.secret[n] or n == episode.fill][:4]
        last = positions.index(telling[-1]) + 4 if telling else MOST_LINES
        shown = positions[:last]
        if len(shown) > MOST_LINES:
            shown = sorted({*shown[: MOST_LINES // 3], *telling, *shown[-MOST_LINES // 2 :]})
        before = np.flatnonzero(
            committed(episode.events[: episode.start])
            & (episode.events["cpu"][: episode.start] == self.start.cpu)
        )
        return Step(
            title="Wrong path",
            cycle=episode[positions[0]].fetch - self.origin if positions else None,
            text=f"{len(positions)} instructions enter the window, and {issued} of them issue."
            + (f" {len(shown)} are shown." if len(shown) < len(positions) else ""),
            lines=[self.line(n) for n in (*before[-2:].tolist(), *shown)],
        )

    def line(self, position: int) -> Line:
        event = self.episode[position]
        notes = {
            "reads the secret": self.episode.secret[position],
            "takes an older store's register at rename": event.renamed,
            f"fills the line of {event.accessed:#x}": event.has(Flag.FILLED) and event.depth,
            "misses the cache": event.has(Flag.FILLED) and not event.depth,
            "faults, and yields nothing": event.has(Flag.FAULTED),
        }
        return Line(
            address=event.pc,
            symbol=name_of(self.episode.simulation, event).partition(" (")[0],
            assembly=self.assembly(event),
            wrong_path=event.depth > 0,
            fetch=event.fetch - self.origin,
            issue=event.issue - self.origin if event.issue < NEVER else None,
            complete=event.complete - self.origin if event.complete < NEVER else None,
            note="; ".join(text for text, applies in notes.items() if applies),
        )

    def secret_byte(self) -> int | None:
        """As the wrong path read it, or else as the victim did before."""
        first = 0 if self.episode.fill else self.episode.start + 1
        reads = np.flatnonzero(self.episode.secret[first : self.episode.fill])
        if not len(reads):
            return None
        read = self.episode[first + int(reads[-1])]
        return self.episode.simulation.machine.read(read.physical, 1)[0]

    def fill(self) -> Step | None:
        if self.episode.fill is None:
            return None
        event, byte = self.episode[self.episode.fill], self.secret_byte()
        arrives = f", which arrives at cycle {event.complete - self.origin:+,}"
        chosen = "" if byte is None else f" The secret byte, {byte:#04x}, chose it."
        return Step(
            title="Cache fill",
            cycle=event.issue - self.origin if event.issue < NEVER else None,
            text=f"`{event.assembly}` asks for the line of {event.accessed:#x} (physical "
            f"{event.physical:#x}){arrives * event.has(Flag.LOADS)}.{chosen}",
        )

    def squashing(self) -> Step | None:
        if self.squash is None:
            return None
        ending = self.episode[self.episode.end - 1].words
        finds_out = (
            "The decoders have found no such branch. The core undoes"
            if self.start.has(Flag.PHANTOM)
            else "The core finds out, and undoes"
        )
        return Step(
            title="Squash",
            cycle=self.squash,
            text=f"{finds_out} the wrong path, which "
            f"{ENDINGS.get(ending, ending)}. Registers and memory are as they were. "
            "The caches are not.",
        )

    def timing(self) -> Step | None:
        episode = self.episode
        if episode.timed is None:
            return None
        event = episode[episode.timed]
        times = dict(timed_loads(episode.events[episode.start :]))
        alike = [
            cycles
            for at, cycles in times.items()
            if episode.events[episode.start + at]["pc"] == event.pc
        ][:256]
        own = times.get(episode.timed - episode.start, event.complete - event.issue)
        others = f" The median of its {len(alike)} loads there is {statistics.median(alike):.0f}."
        return Step(
            title="Timing",
            cycle=event.issue - self.origin,
            text=f"The attacker, {_who(event)}, times `{event.assembly}` of that line at "
            f"{self.place(event.pc, event)}: {own} cycles."
            + others * (len(alike) > 2)
            + ("" if episode.fill is None else _same_line(event, episode[episode.fill])),
        )


def _same_line(one: Event, other: Event) -> str:
    """Says so, if two accesses reach one line by different addresses."""
    if one.accessed >> LINE_BITS == other.accessed >> LINE_BITS:
        return ""
    first, second = (
        f"{'kernel' if each.accessed >> 63 else 'user'} address {each.accessed:#x}"
        for each in (one, other)
    )
    return f" The {first} and the {second} are the same line of memory, mapped twice."


def _who(event: Event) -> str:
    side = (
        f"in user mode (address space {event.address_space:#x})"
        if event.has(Flag.USER)
        else "in the kernel"
    )
    side += f" of virtual machine {event.machine}" * bool(event.machine)
    return f"{side} on CPU {event.cpu}"


def _kind(event: Event) -> str:
    return event.branch_kind.replace("_", " ").replace("conditional", "conditional branch")


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]
