"""Records as one tidy table: a row for each cell or leak, and a column for each variable."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from wrongpath.experiments.description import BRANCH_KINDS

if TYPE_CHECKING:
    import pandas

COLUMNS = [
    "cpu",
    "mode",
    "pti",
    "policy",
    "cmdline",
    "cores",
    "threads",
    "seed",
    "workload",
    "attack",
    "status",
    "cycles",
    "instructions",
    "seconds",
    "iterations",
    "kernel_entries",
    "loss_percent",
    "verdict",
    "bytes_recovered",
    "bytes_total",
    "host_seconds",
    "message",
    "linux",
    "microseconds_per_iteration",
    "kernel_entries_per_second",
    "error_rate",
    "bytes_per_second",
    "policy_storage_bits",
    "firmness",
    "leaks_if",
    "timing",
    "overrides",
]
# What a record has even if its program never ran.
NO_FIGURES = {*COLUMNS[: COLUMNS.index("cycles")], *COLUMNS[-2:], "verdict", "message", "linux"}
DERIVED = [
    *(f"mpki_{kind}" for kind in BRANCH_KINDS),
    "direction_storage_bits",
    "indirect_storage_bits",
    "harmonic_loss_percent",
    "program_losses_percent",
]
MOST_SHOWN = 200


def tidy(records: Sequence[Any]) -> tuple[list[str], list[dict[str, Any]]]:
    """The columns, and the rows of some cells and leaks. A row lacks what its record does."""
    varied = list(dict.fromkeys(key for record in records for key in record.varied))
    # Whatever else the setup has had recorded.
    more = list(dict.fromkeys(key for record in records for key in record.model_extra or ()))
    rows = []
    for record in records:
        held = record.model_fields_set | NO_FIGURES if record.has_figures else NO_FIGURES
        row = record.model_dump(mode="json", include={*held.intersection(COLUMNS), *more})
        if firmness := getattr(record, "firmness", None):
            row["firmness"] = firmness.grade
            row["leaks_if"] = "; ".join(map(str, firmness.leaks_if))
        row |= (_derived(record) if record.has_figures else {}) | record.varied
        rows.append({key: _flat(value) for key, value in row.items()})
    return list(dict.fromkeys([*varied, *COLUMNS, *more, *DERIVED])), rows


def _derived(record: Any) -> dict[str, Any]:
    row = {f"mpki_{kind}": rate for kind, rate in getattr(record, "mpki", {}).items()}
    row |= {f"{name}_storage_bits": n for name, n in (record.predictor_storage_bits or {}).items()}
    if members := getattr(record, "programs", None):
        row["harmonic_loss_percent"] = record.harmonic_loss_percent
        row["program_losses_percent"] = "; ".join(f"{m.name}={m.loss_percent}" for m in members)
    return {key: value for key, value in row.items() if key in DERIVED}


def _flat(value: object) -> object:
    if isinstance(value, dict):
        return "; ".join(f"{key}={item}" for key, item in value.items())
    return value


def overview_html(frame: "pandas.DataFrame", varied: Sequence[str]) -> str:
    """Each row's mean loss on each workload, and its verdict on each attack."""
    settings = [key for key in (*varied, "cpu", "policy", "pti") if key != "seed"]
    rows = frame.assign(
        row=("Linux " + frame["linux"].astype("string")).fillna(
            "mode " + frame["mode"].astype("string")
        ),
        **{key: frame[key].astype("string").fillna("") for key in settings},
    )
    index = [*(key for key in settings if rows[key].nunique() > 1), "row"]
    cost = (
        rows["harmonic_loss_percent"]
        .astype("Float64")
        .fillna(rows["loss_percent"].astype("Float64"))
    )
    tables = []
    for title, program, values, how in (
        ("Loss, in percent", "workload", cost, "mean"),
        ("Verdicts", "attack", rows["verdict"], "first"),
    ):
        if len(own := rows.assign(value=values).dropna(subset=program)):
            table = own.groupby([*index, program], sort=False)["value"].agg(how).unstack(sort=False)
            html = table.to_html(float_format="{:z,.1f}".format, na_rep="", max_rows=MOST_SHOWN)
            tables.append(f"<p><b>{title}</b></p>{html}")
    return "".join(tables) or "<p>There are no results.</p>"
