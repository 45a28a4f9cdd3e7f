"""The checker of lab 4. It measures the student's CPU itself."""

import math
import re
import reprlib
import unicodedata
from typing import Any

from wrongpath.errors import RequestError, WrongpathError
from wrongpath.experiments.matrix import Matrix
from wrongpath.files import read_toml
from wrongpath.guest.programs import find_program
from wrongpath.labs.catalogue import FORMAT, own_cpu
from wrongpath.labs.marks import Attempt, Step, Steps, worth
from wrongpath.parameters import load_profile

MODES = (1, 2, 4, 5, 6)
ATTACKS = ("user-kernel", "cross-process", "same-process")
ITERATIONS = 500
# A prediction is good if it is within a quarter, and a measurement allows for another kernel build.
PREDICTED_WITHIN, MEASURED_WITHIN = 0.25, 0.05
VERDICTS = dict.fromkeys(("leaks", "leak", "leaked", "leaking", "leaky"), "leaks")
VERDICTS |= dict.fromkeys(("blocked", "block", "blocks"), "blocked")
# Each form of a number, what groups its digits, and its decimal sign.
NUMBERS = (
    (r"(\d{1,9}|[1-9]\d{0,2}([, ']\d{3}){1,2})(\.\d*)?", "[, ']", "."),
    (r"(\d{1,9}|[1-9]\d{0,2}([. ]\d{3}){1,2}),\d+", "[. ]", ","),
)

Table = dict[tuple[int, str], str | float | None]


def mode_matrix(attempt: Attempt) -> Steps:
    try:
        data = read_toml(attempt.path, FORMAT)
    except RequestError as error:
        hint = '; put each answer in straight quotes, as in loss = "12.5"'
        yield Step("answers.toml can be read", False, f"{error}{hint}")
        return
    predicted, measured = (_table(data.get(part)) for part in ("predicted", "measured"))
    for part, table in (("predicted", predicted), ("measured", measured)):
        blank = [key for key, value in table.items() if value is None]
        detail = _form_wanted(data.get(part), *blank[0]) if blank else ""
        marks = 20 * (part == "predicted") * (1 - len(blank) / len(table))
        yield Step(f"[{part}] is filled in", not blank, detail, math.floor(marks))
    if all(value is None for value in measured.values()):
        return

    truth = _measure(attempt)
    good = sum(_agrees(predicted[key], value, PREDICTED_WITHIN) for key, value in truth.items())
    yield Step("predictions, which may be wrong", True, f"{good} of {len(truth)} came true")
    for name, columns, marks in (("verdicts", ATTACKS, 30), ("losses", ("loss",), 30)):
        keys = [key for key in truth if key[1] in columns]
        wrong = [key for key in keys if not _agrees(measured[key], truth[key], MEASURED_WITHIN)]
        modes = list(dict.fromkeys(f"mode{mode}" for mode, _ in wrong))
        share = 1 - len(modes) / len(MODES)
        hint = f"this CPU gives something else in {', '.join(modes)}; copy from the handout's run"
        detail = hint if wrong else ""
        yield Step(f"the measured {name} are right", not wrong, detail, marks * share)
    safe = {
        mode: float(truth[mode, "loss"] or 0)
        for mode in MODES
        if truth[mode, ATTACKS[0]] == truth[mode, ATTACKS[1]] == "blocked"
    }
    cheapest = [
        mode for mode, loss in safe.items() if _agrees(loss, min(safe.values()), MEASURED_WITHIN)
    ]
    given = _inside(data.get("conclusion"), "cheapest_safe_mode")
    named = re.fullmatch(r"(?:mode)?[ _-]?(\d)(?:\.0)?(?: .*)?", _typed(given), re.ASCII)
    form = (
        "" if named else f"cheapest_safe_mode is {_shown(given)}; write a mode's number, such as 1"
    )
    yield worth(20, "names the cheapest safe mode", bool(named and int(named[1]) in cheapest), form)


def _inside(table: Any, key: str) -> Any:
    return table.get(key) if isinstance(table, dict) else None


def _typed(value: object) -> str:
    return unicodedata.normalize("NFKC", str(value)).strip().lower().replace("\N{MINUS SIGN}", "-")


def _shown(value: object) -> str:
    return "missing" if value is None else reprlib.repr(value)


def _form_wanted(part: Any, mode: int, column: str) -> str:
    form = 'a number, such as "12.5"' if column == "loss" else '"leaks" or "blocked"'
    given = _inside(_inside(part, f"mode{mode}"), column)
    return f"mode{mode}.{column} is {_shown(given)}; write {form}"


def _table(part: Any) -> Table:
    """Takes values as the terminal shows them, too: "leaks 16/16" and "2,155.5%"."""
    table: Table = {}
    for mode in MODES:
        row = _inside(part, f"mode{mode}")
        for attack in ATTACKS:
            word = re.split(r"[ ,.(*]", _typed(_inside(row, attack)))[0]
            table[mode, attack] = VERDICTS.get(word)
        table[mode, "loss"] = _number(_typed(_inside(row, "loss")).strip(" %~+"))
    return table


def _number(text: str) -> float | None:
    """A comma before three digits groups them, as in the terminal. Any other is a decimal one."""
    for pattern, group, point in NUMBERS:
        if re.fullmatch(f"-?{pattern}", text, re.ASCII):
            return float(re.sub(group, "", text).replace(point, "."))
    return None


def _agrees(given: str | float | None, true: str | float | None, within: float) -> bool:
    if isinstance(given, float) and isinstance(true, float):
        return math.isclose(given, true, rel_tol=within, abs_tol=0.1)
    return given == true


def _measure(attempt: Attempt) -> Table:
    results = Matrix(
        [load_profile("skylake").changed(own_cpu(attempt.variant))],
        [find_program("workload", "syscall").changed(iterations=ITERATIONS)],
        [find_program("attack", name) for name in ATTACKS],
        modes=MODES,
        firmness=False,
    ).run(attempt.scratch / "matrix", attempt.options.jobs)
    for failure in results.failures:
        raise WrongpathError(failure.message)
    truth: Table = {(leak.mode or 0, leak.attack): leak.verdict for leak in results.leaks}
    return truth | {(cell.mode or 0, "loss"): cell.loss_percent for cell in results.cells}
