"""Writes answers.toml for the CPU of a lab's folder, by measuring it: solve.py FOLDER"""

import sys
from pathlib import Path

from wrongpath import api

ATTACKS = ("user-kernel", "cross-process", "same-process")

folder = Path(sys.argv[1])
results = api.Matrix(
    [api.cpu(folder / "cpu.toml")],
    workloads=[api.workload("syscall", 500)],
    attacks=[api.attack(name) for name in ATTACKS],
    modes=[1, 2, 4, 5, 6],
    firmness=False,
).run(folder / "m5out")

rows, safe = "", {}
for cell in results.cells:
    verdicts = {leak.attack: leak.verdict for leak in results.leaks if leak.mode == cell.mode}
    fields = "".join(f'{attack} = "{verdict}", ' for attack, verdict in verdicts.items())
    rows += f"mode{cell.mode} = {{ {fields}loss = {cell.loss_percent} }}\n"
    if verdicts["user-kernel"] == verdicts["cross-process"] == "blocked":
        safe[cell.cycles] = cell.mode
conclusion = f"[conclusion]\ncheapest_safe_mode = {safe[min(safe)]}\n"
(folder / "answers.toml").write_text(f"[predicted]\n{rows}[measured]\n{rows}{conclusion}")
