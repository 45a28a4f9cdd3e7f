"""Where released modules and names live now. This is loaded only when one is not found.

A row for a module is enough. A module that has lost a name also calls
`wrongpath.forward_moved_names(__name__)`.
"""

import pkgutil
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

# Under `wrongpath.`, the old place of a module or a name; then `MODULE` or `MODULE:NAME`.
MOVED = {
    "cli.commands.app": "cli.whole:app",
    "cli.commands.guest": "cli.whole:guest",
    "cli.commands.labs": "cli.whole:labs",
    "experiments.modes": "machine.modes",
    "guest.filesystem.ELF_MAGIC": "guest.elf:MAGIC",
    "recording.episodes.BATCHES_AFTER": "recording.search:BATCHES_AFTER",
    "recording.episodes.BATCHES_BEFORE": "recording.search:BATCHES_BEFORE",
    "recording.episodes.Search": "recording.search:Search",
    "sampling.estimate.Estimator": "sampling.stratified:Estimator",
    "sampling.estimate.SAMPLES_PER_COVARIATE": "sampling.stratified:SAMPLES_PER_COVARIATE",
    "sampling.estimate.Stratum": "sampling.stratified:Stratum",
    "sampling.estimate.strata_from_points": "sampling.stratified:strata_from_points",
    "sampling.estimate.strata_of": "sampling.stratified:strata_of",
    "sampling.sampler.DETAILED_SHARE": "retired:DETAILED_SHARE",
    "sampling.sampler.MOST_SAMPLES": "retired:MOST_SAMPLES",
    "sampling.sampler.SETTLING": "retired:SETTLING",
    "sampling.sampler.WARMING": "retired:WARMING",
    "tracing.audit": "auditing.audit",
    "tracing.bench": "auditing.bench",
    "tracing.crossings": "auditing.crossings",
    "tracing.episodes": "recording.episodes",
    "tracing.events": "machine.events",
    "tracing.explain": "explaining.explain",
    "tracing.narration": "explaining.narration",
    "tracing.obstacles": "explaining.obstacles",
    "tracing.places": "recording.places",
    "tracing.steering": "auditing.steering",
    "tracing.story": "explaining.story",
    "tracing.subject": "recording.subject",
    "tracing.two_secrets": "auditing.two_secrets",
    "validation.host.NATIVE_RUNS": "validation.probe:HOST_RUNS",
    "validation.host.NOTES": "validation.host:UNLIKE",
    "validation.table.COMPILE_FACTOR": "retired:COMPILE_FACTOR",
    "validation.table.COMPILE_POINTS": "retired:COMPILE_POINTS",
    "validation.table.TOLERANCE": "retired:TOLERANCE",
}


def find_module(old: str) -> ModuleSpec | None:
    new = _new_place(old)
    return ModuleSpec(old, _Alias()) if new and ":" not in new else None  # type: ignore[arg-type]


def find_name(module: str, name: str) -> object:
    if new := _new_place(f"{module}.{name}"):
        return pkgutil.resolve_name(new)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def _new_place(old: str) -> str | None:
    new = MOVED.get(old.removeprefix("wrongpath."))
    return new and f"wrongpath.{new}"


class _Alias:
    """A loader that leaves the new module itself under the old name."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        package, _, name = module.__name__.rpartition(".")
        sys.modules[module.__name__] = find_name(package, name)  # type: ignore[assignment]
