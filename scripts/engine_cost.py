"""Counts the host's instructions for each simulated one, which is steady where times are not.

benchmark.py --cost uses this. Run as a program, it is the part that runs under cachegrind.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from wrongpath.machine.checkpoint import load_checkpoint
from wrongpath.machine.simulation import Simulation
from wrongpath.machine.streams import Streams

RECORD, FORMAT = Path(__file__).with_suffix(".json"), 1
MOST_RISE = 0.03
SKIPPED = 60_000_000  # of each program's instructions
# Each timing runs this many instructions to settle, and then as many that are counted.
WINDOWS = {"fast": 20_000_000, "warming": 4_000_000, "detailed": 3_000_000}
# Generated code can lie in a mapped file, where valgrind does not otherwise look for changes.
CACHEGRIND = ["valgrind", "-q", "--tool=cachegrind", "--cache-sim=no", "--smc-check=all"]

Costs = dict[str, dict[str, float]]  # by program, then by timing


def _environment(checkout: Path) -> dict[str, str]:
    source = checkout.resolve() / "src/python"
    if not (source / "wrongpath/_engine.so").exists():
        sys.exit(f"{checkout} is not a checkout whose engine has been built")
    return os.environ | {"PYTHONPATH": str(source)}


def make_checkpoints(
    suite: dict[str, list[str]], inputs: Path, scratch: Path, checkout: Path
) -> None:
    if not shutil.which("valgrind"):
        sys.exit("--cost needs valgrind; run: sudo apt-get install valgrind")
    for name, command in suite.items():
        run = [str(Path(sys.executable).with_name("wrongpath")), "run", "--timing=fast"]
        run += [f"--copy={inputs}", f"--checkpoint-at={SKIPPED}", f"--outdir={scratch / name}"]
        subprocess.run(
            [*run, "--", *command],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=_environment(checkout),
        )
        if not any((scratch / name).glob("cpt.*")):
            sys.exit(f"{name} did not reach its checkpoint")


def measure(names: list[str], scratch: Path, checkout: Path) -> Costs:
    """Of that checkout's engine, from the checkpoints."""
    counted = [*CACHEGRIND, f"--cachegrind-out-file={scratch}/count.%p", sys.executable, __file__]
    report = subprocess.check_output(
        [*counted, *(scratch / name for name in names)], text=True, env=_environment(checkout)
    )

    def count(process: str) -> int:
        text = (scratch / f"count.{process}").read_text(errors="replace")
        return int(re.findall(r"^summary: (\d+)", text, re.MULTILINE)[0])

    costs: Costs = {name: {} for name in names}
    for name, timing, before, after in map(str.split, report.splitlines()):
        costs[name][timing] = round((count(after) - count(before)) / WINDOWS[timing], 2)
    return costs


def recorded() -> Costs:
    record = json.loads(RECORD.read_text())
    if record["format"] != FORMAT:
        sys.exit(f"{RECORD} has format {record['format']}; this version reads {FORMAT}")
    return dict(record["costs"])


def record(costs: Costs) -> None:
    merged = (recorded() if RECORD.exists() else {}) | costs
    RECORD.write_text(json.dumps({"format": FORMAT, "costs": merged}, indent=2) + "\n")


def rises(costs: Costs, earlier: Costs) -> list[str]:
    return [
        f"{name} costs {cost} in {timing} timing, against {earlier[name][timing]}"
        for name, row in costs.items()
        for timing, cost in row.items()
        if cost > earlier[name][timing] * (1 + MOST_RISE)
    ]


def _mark() -> int:
    """A fork that ends at once leaves cachegrind's count so far, under the number returned."""
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
    return child


def _run_window(simulation: Simulation, length: int) -> None:
    simulation.run_to(end := simulation.state.executed + length)
    if simulation.state.executed != end:
        sys.exit("the program ended within a window")


def _run_windows(folder: Path) -> None:
    checkpoint = load_checkpoint(next(folder.glob("cpt.*")))
    simulation = checkpoint.restore(checkpoint.setup(), folder, Streams())
    for timing, length in WINDOWS.items():
        simulation.machine.detailed = timing == "detailed"
        if timing == "warming":
            simulation.machine.start_warming()
        _run_window(simulation, length)
        before = _mark()
        _run_window(simulation, length)
        print(folder.name, timing, before, _mark(), flush=True)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        _run_windows(Path(argument))
