"""A run's figures, as the fields of a record in results.json. results.py declares the records."""

import json
from pathlib import Path
from typing import Any

from wrongpath import __version__, _engine
from wrongpath.files import write_atomically
from wrongpath.machine.kernel_options import vulnerabilities_in
from wrongpath.machine.setup import Setup
from wrongpath.machine.simulation import Outcome

FORMAT = 1
# The kinds of branch that a cell has figures for, with the labels of their statistics.
BRANCH_KINDS = {
    kind: _engine.GEM5_BRANCH_KINDS[_engine.BRANCH_KINDS.index(kind)]
    for kind in ("conditional", "indirect_jump", "indirect_call", "return")
}
# What a cell has outside any matrix.
ALONE: dict[str, Any] = {
    "varied": {},
    "folder": ".",
    "iterations": 1,
    "unit": "",
    "sampled": None,
    "loss_percent": None,
    "loss_split": None,
    "output": None,
    "programs": [],
    "harmonic_loss_percent": None,
}


def as_text(name: str) -> str:
    """A name from the command line, whose bytes may not be UTF-8, as JSON can hold it."""
    return name.encode(errors="replace").decode()


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return list(map(_as_json, value))
    return as_text(str(value)) if isinstance(value, str | Path) else value


def _is_shipped(setup: Setup) -> bool:
    """Whether it is one of the project's own CPUs and its own kernel, with nothing changed."""
    changed = setup.kernel or setup.cmdline or setup.policy or setup.job.environment
    return setup.profile.is_shipped() and not (changed or setup.job.from_host or setup.virtual)


def describe(setup: Setup, outcome: Outcome | None) -> dict[str, Any]:
    """The fields of a Record."""
    fields: dict[str, Any] = _as_json(setup.recorded()) | {"shipped": _is_shipped(setup)}
    if outcome is None:
        return fields
    region, storage = outcome.region, setup.storage_bits()
    return fields | {
        "pti": setup.pti or "pti" in outcome.facts.get("flags", "").split(),
        "warnings": [as_text(warning) for warning in outcome.warnings],
        "policy_storage_bits": storage.pop("policy"),
        "predictor_storage_bits": storage,
        "policy_counts": region.policy_counts(),
        "unforeseen_inputs": _unforeseen(setup),
        "status": outcome.status,
        "message": as_text(outcome.message),
        "kernel": outcome.facts.get("release", ""),
        "vulnerabilities": vulnerabilities_in(outcome.facts),
        "msr_writes": {
            "ibrs_set": region.total("writesIbrsSet"),
            "ibrs_clear": region.total("writesIbrsClear"),
            "ibpb": region.total("ibpbs"),
        },
        "kernel_entries": region.total("kernelEntries"),
        "cycles": region.cycles,
        "instructions": region.instructions,
        "seconds": region.cycles / setup.profile.number("clock.core_hz"),
        "host_seconds": round(region.host_seconds, 4),
    }


def describe_cell(setup: Setup, outcome: Outcome, workload: str) -> dict[str, Any]:
    """The fields of a Cell."""
    region, fields = outcome.region, describe(setup, outcome)
    thousands = max(region.instructions, 1) / 1000
    return dict(
        **fields,
        workload=as_text(workload),
        microseconds_per_iteration=round(1e6 * fields["seconds"], 6),
        exit_status=outcome.exit_status,
        user_instructions=region.total("numUserInsts"),
        user_cycles=region.total("userCycles"),
        kernel_cycles=region.total("numCycles") - region.total("userCycles"),
        wrong_path_instructions=region.total("commitSquashedInsts"),
        stall_cycles={side: region.vector(f"stallCycles.{side}") for side in ("user", "kernel")},
        mpki={
            kind: round(region.total(f"mispredicted_0::{name}") / thousands, 4)
            for kind, name in BRANCH_KINDS.items()
        },
        kernel_entries_per_second=round(fields["kernel_entries"] / (fields["seconds"] or 1), 1),
    )


def _unforeseen(setup: Setup) -> list[str]:
    return list(map(as_text, setup.policy.unforeseen_inputs())) if setup.policy else []


def write_one_cell(fields: dict[str, Any], folder: Path) -> None:
    """What Results would write. Importing pydantic for that would take a fifth of a short run."""
    cells = [fields | {key: value for key, value in ALONE.items() if key not in fields}]
    results = {
        "format": FORMAT,
        "version": __version__,
        "overrides": fields["overrides"],
        "cells": cells,
    }
    text = json.dumps(results | {"leaks": [], "seeds": 1}, indent=2, ensure_ascii=False)
    write_atomically(folder / "results.json", text.encode(), b"\n")
