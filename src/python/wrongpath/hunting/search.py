"""Runs batches of cases side by side, and follows up the first that leaks in each way."""

import functools
import itertools
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wrongpath.errors import RequestError, WrongpathError, choose
from wrongpath.folder import locked, log, set_aside, write_files
from wrongpath.hunting import findings
from wrongpath.hunting.batches import Stages, Tried
from wrongpath.hunting.cases import EVERY_PAIR, MACHINE_PAIRS, PAIRS, WAYS, Case
from wrongpath.hunting.counterexample import Counterexample, confirm, name_of
from wrongpath.hunting.description import account
from wrongpath.hunting.findings import Coverage, Finding, Hunt
from wrongpath.hunting.stage import Verdict
from wrongpath.machine.setup import Setup
from wrongpath.recording.subject import Subject
from wrongpath.workers import Failure, available_cpus, run_all

SECONDS, MOST_SECONDS = 120, 10**7
BATCH = 150
MOST_FOLLOWED_UP = 8  # for each way and pair


@dataclass(frozen=True)
class Suspect:
    case: Case
    cases_before: int


def hunt(
    setup: Setup,
    folder: Path | str = "m5out",
    seconds: float = SECONDS,
    *,
    cases: int | None = None,
    pairs: Sequence[str] = tuple(PAIRS),
    ways: Sequence[str] = tuple(WAYS),
    first: bool = False,
    jobs: int | None = None,
    on_finding: Callable[[Finding], object] = lambda finding: None,
) -> Hunt:
    """Under the setup's profile, mode, row, policy and seed. Its job is not used.

    It begins nothing after `seconds`, or else tries `cases` however long that takes. With `first`,
    it ends at its first finding.
    """
    if not 0 < seconds <= MOST_SECONDS:
        raise RequestError(f"a hunt takes from 1 to {MOST_SECONDS:,} seconds, not {seconds:,}")
    if not (pairs and ways) or (cases is not None and cases < 1):
        raise RequestError("a hunt needs at least one pair, one way and one case")
    if not setup.detailed:
        raise RequestError("a hunt needs detailed timing")
    pairs = [choose("pair", name, EVERY_PAIR) for name in dict.fromkeys(pairs)]
    ways = [choose("way", name, WAYS) for name in dict.fromkeys(ways)]
    with locked(Path(folder)):
        stages = Stages.of(setup, any(pair in MACHINE_PAIRS for pair in pairs))
        search = _Search(stages, Path(folder), pairs, ways, cases, seconds)
        with closing(run_all(search.work(), jobs or available_cpus())) as answers:
            for asker, answer in answers:
                if finding := search.hear(asker, answer):
                    on_finding(finding)
                    if first:
                        break
        search.result.finished = True
        search.save()
    return search.result


class _Search:
    """Each batch follows from the seed and its number, and they count in that order. So the
    findings depend on the host only through how far it gets."""

    def __init__(
        self,
        stages: Stages,
        folder: Path,
        pairs: Sequence[str],
        ways: Sequence[str],
        cases: int | None,
        seconds: float,
    ) -> None:
        self._stages, self._folder, self._pairs, self._ways = stages, folder, pairs, ways
        self._most_cases, self._seconds = cases, seconds
        self._coverage = {(p, w): Coverage(pair=p, way=w) for p in pairs for w in ways}
        setup = stages.protected.setup
        self.result = Hunt(title=Subject("hunt", setup, setup).title, seed=setup.seed)
        # Every pair gets a batch, however few the cases are.
        self._size = min(BATCH, -(-cases // len(pairs))) if cases else BATCH
        self.result.coverage = list(self._coverage.values())
        self._began = time.monotonic()
        self._early: dict[int, list[Tried]] = {}
        self._drawn = self._counted = 0
        self._suspects: dict[str, deque[Suspect]] = defaultdict(deque)
        self._taken: set[str] = set()  # found, or being followed up
        self._following = 0
        self._has_saved = False

    @property
    def _elapsed(self) -> float:
        return time.monotonic() - self._began

    def work(self) -> Iterator[tuple[int | Suspect, Callable[[], object]] | None]:
        for pair in itertools.cycle(self._pairs):
            while (suspect := self._next_suspect()) or not self._has_more():
                if suspect:
                    yield suspect, functools.partial(confirm, self._stages.protected, suspect.case)
                elif self._following or self._counted < self._drawn:
                    yield None
                else:
                    return
            number, self._drawn = self._drawn, self._drawn + 1
            left = self._most_cases - number * self._size if self._most_cases else BATCH
            batch = number // len(self._pairs), pair, self._ways, min(self._size, left)
            yield number, functools.partial(self._stages.try_batch, *batch)

    def _has_more(self) -> bool:
        if self._most_cases:
            return self._drawn * self._size < self._most_cases
        return self._elapsed < self._seconds or self._drawn < len(self._pairs)

    def _next_suspect(self) -> Suspect | None:
        """Once time is up, only so that a leak that has been seen does not go unreported."""
        if not (self._most_cases or self._has_more()) and (self.result.findings or self._following):
            return None
        for name, waiting in self._suspects.items():
            if waiting and name not in self._taken:
                self._taken.add(name)
                self._following += 1
                return waiting.popleft()
        return None

    def hear(self, asker: int | Suspect, answer: Any) -> Finding | None:
        if isinstance(answer, Failure):
            raise (RequestError if answer.bad_request else WrongpathError)(answer.message)
        if isinstance(asker, int):
            self._early[asker] = answer
            while self._counted in self._early:
                for tried in self._early.pop(self._counted):
                    self._count(tried)
                self._counted += 1
            return None
        self._following -= 1
        if answer:
            return self._keep(answer, asker.cases_before)
        self._coverage[asker.case.pair, asker.case.way].unconfirmed.append(asker.case)
        self._taken.remove(name_of(asker.case))
        return None

    def _count(self, tried: Tried) -> None:
        case, verdict = tried.case, tried.verdict
        covered = self._coverage[case.pair, case.way]
        if verdict == Verdict.CHOSEN and covered.chosen < MOST_FOLLOWED_UP:
            self._suspects[name_of(case)].append(Suspect(case, self.result.cases))
        covered.cases += 1
        covered.armed += tried.armed
        covered.chosen += verdict == Verdict.CHOSEN
        covered.merely_wrong += verdict == Verdict.MERELY_WRONG

    def _keep(self, found: Counterexample, cases_before: int) -> Finding:
        finding = Finding(
            folder=f"{findings.FOLDER}/{name_of(found.case)}",
            description=account(found.case, found.story),
            case=found.case,
            bytes_recovered=found.bytes_recovered,
            story=found.story,
            cases_before=cases_before,
            seconds=round(self._elapsed, 1),
        )
        self.result.findings.append(finding)
        self.result.findings.sort(key=lambda each: each.cases_before)
        self.save({f"{finding.folder}/{name}": data for name, data in found.files.items()})
        return finding

    def save(self, more: dict[str, bytes] | None = None) -> None:
        """An earlier hunt's files stay until this one has something to put in their place."""
        names = findings.FILE_NAME, findings.FOLDER
        if not self._has_saved and (aside := set_aside(self._folder, names)):
            log.warning("earlier results have moved to %s", aside)
        self._has_saved = True
        self.result.seconds = round(self._elapsed, 1)
        summary = self.result.model_dump_json(indent=1).encode()
        write_files(self._folder, {**(more or {}), findings.FILE_NAME: summary})
