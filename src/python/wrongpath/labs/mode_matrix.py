"""The checker of lab 4. It measures the student's CPU itself."""

import math
import re
from typing import Any

from wrongpath.errors import RequestError, WrongpathError
from wrongpath.experiments.matrix import Matrix
from wrongpath.files import read_toml
from wrongpath.guest.programs import find_program
from wrongpath.labs.catalogue import FORMAT, own_cpu
from wrongpath.labs.marks import Attempt, Step, Steps
from wrongpath.parameters import load_profile

MODES = (1, 2, 4, 5, 6)
ATTACKS = ("user-kernel", "cross-process", "same-process")
ITERATIONS = 500
# A prediction is good if it is within a quarter, and a measurement allows for another kernel build.
PREDICTED_WITHIN, MEASURED_WITHIN = 0.25, 0.05

Table = dict[tuple[int, str], str | float | None]


def mode_matrix(attempt: Attempt) -> Steps:
    try:
        data = read_toml(attempt.path, FORMAT)
    except RequestError as error:
        yield Step("answers.toml can be read", False, str(error))
        return
    predicted, measured = (_table(data.get(part)) for part in ("predicted", "measured"))
    for part, table in (("predicted", predicted), ("measured", measured)):
        blank = [f"mode{mode}.{column}" for (mode, column), value in table.items() if value is None]
        detail = f"{blank[0]} is neither a verdict nor a number" if blank else ""
        yield Step(
            f"[{part}] is filled in", not blank, detail, 20 * (part == "predicted" and not blank)
        )
    if all(value is None for value in measured.values()):
        return

    truth = _measure(attempt)
    good = sum(_agrees(predicted[key], value, PREDICTED_WITHIN) for key, value in truth.items())
    yield Step("predictions, which may be wrong", True, f"{good} of {len(truth)} came true")
    for name, columns, marks in (("verdicts", ATTACKS, 30), ("losses", ("loss",), 30)):
        keys = [key for key in truth if key[1] in columns]
        wrong = [
            f"mode{key[0]}.{key[1]}"
            for key in keys
            if not _agrees(measured[key], truth[key], MEASURED_WITHIN)
        ]
        hint = f"{len(wrong)} are not this CPU's; did you run it with --cpu cpu.toml?"
        detail = hint if wrong else ""
        yield Step(f"the measured {name} are right", not wrong, detail, marks * (not wrong))
    safe = {
        mode: float(truth[mode, "loss"] or 0)
        for mode in MODES
        if truth[mode, ATTACKS[0]] == truth[mode, ATTACKS[1]] == "blocked"
    }
    cheapest = [
        str(mode)
        for mode, loss in safe.items()
        if _agrees(loss, min(safe.values()), MEASURED_WITHIN)
    ]
    right = str(_inside(data.get("conclusion"), "cheapest_safe_mode")).strip() in cheapest
    yield Step("names the cheapest safe mode", right, "", 20 * right)


def _inside(table: Any, key: str) -> Any:
    return table.get(key) if isinstance(table, dict) else None


def _table(part: Any) -> Table:
    """Takes values as the terminal shows them, too: "leaks 16/16" and "2,155.5%"."""
    table: Table = {}
    for mode in MODES:
        row = _inside(part, f"mode{mode}")
        for attack in ATTACKS:
            word = str(_inside(row, attack)).strip().lower().partition(" ")[0]
            table[mode, attack] = word if word in ("leaks", "blocked") else None
        text = str(_inside(row, "loss")).strip(" %")
        plain = re.fullmatch(r"-?(\d{1,9}|\d{1,3}(,\d{3}){1,2})(\.\d*)?", text, re.ASCII)
        table[mode, "loss"] = float(text.replace(",", "")) if plain else None
    return table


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
