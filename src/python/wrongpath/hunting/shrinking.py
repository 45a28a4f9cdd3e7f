"""Takes from a case that leaks all that it can do without."""

import itertools
from collections.abc import Iterator
from typing import Any

from wrongpath.hunting.assembly import Overlap
from wrongpath.hunting.cases import Case, Part
from wrongpath.hunting.programs import programs_of
from wrongpath.hunting.stage import Stage, Verdict

MOST_ROUNDS = 6
# The way to a field, and its new value. A lesson that becomes None is dropped.
Change = tuple[tuple[str | int, ...], Any]


def shrink(stage: Stage, case: Case) -> Case:
    """One simulation tries each change alone, and another more and more of those that held."""
    for _ in range(MOST_ROUNDS):
        changes = [each for each in _simpler(case) if _fits(_changed(case, [each]))]
        alone = _leak(stage, [_changed(case, [change]) for change in changes])
        held = list(itertools.compress(changes, alone))
        # Of two changes to one field, the first is the bolder.
        held = list({path: (path, value) for path, value in reversed(held)}.values())[::-1]
        if not held:
            break
        together = [_changed(case, held[:count]) for count in range(2, len(held) + 1)]
        together = list(filter(_fits, together))
        leaking = list(itertools.compress(together, _leak(stage, together)))
        case = leaking[-1] if leaking else _changed(case, held[:1])
    return case


def _leak(stage: Stage, cases: list[Case]) -> list[bool]:
    return [verdict == Verdict.CHOSEN for verdict in stage.try_cases(cases)] if cases else []


def _fits(case: Case) -> bool:
    try:
        programs_of(case)
    except Overlap:
        return False
    return True


def _simpler(case: Case) -> Iterator[Change]:
    for number in range(len(case.lessons)):
        yield ("lessons", number), None
    if case.more_victims:
        half = (case.more_victims + 1) // 2
        yield ("more_victims",), half - 1
        yield (
            (),
            {"first_victim": case.first_victim + half, "more_victims": case.more_victims - half},
        )
    parts: dict[tuple[str | int, ...], Part | None] = {
        (): case,
        ("victim",): case.victim,
        ("paths",): case.paths,
        **{("lessons", number): lesson for number, lesson in enumerate(case.lessons)},
    }
    for path, part in parts.items():
        for name, field in type(part).model_fields.items() if part else ():
            value = getattr(part, name)
            if field.is_required() or value == field.default or name in ("lessons", "paths"):
                continue
            yield (*path, name), field.default
            if type(value) is int and value > 3 and name not in ("padding", "more_victims"):
                yield (*path, name), value // 2


def _changed(case: Case, changes: list[Change]) -> Case:
    data = case.model_dump(mode="json")
    for path, value in changes:
        if not path:
            data |= value
            continue
        *parents, last = path
        place: Any = data
        for step in parents:
            place = place and place[step]
        if place:
            place[last] = value
    return Case.model_validate(data | {"lessons": list(filter(None, data["lessons"]))})
