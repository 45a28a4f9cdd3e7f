"""The order of each command's arguments in 0.2.0, for programs that call it by position.

Newer arguments come after these, so nothing is ever added here.
"""

_MACHINE = "cpu mode pti timing cores threads overrides cmdline kernel copies"
_SUBJECT = "cpu mode pti linux policy cores threads overrides cmdline copies max_insts seed folder"
_ROWS = "cpus modes pti workloads attacks overrides cmdline native_topology seed"
_RUNNING = "jobs scheduler folder linux explain policies kernel_source"

# By module and function.
RELEASED_ORDER = {
    "run.run": f"""context command {_MACHINE} fetch environment readfile max_insts checkpoint_at
        restore trace sample interval max_k simpoints jobs seed folder linux policy
        kernel_source""",
    "shell.shell": f"{_MACHINE} seed folder linux policy",
    "inspect.explain": f"context command attack secret {_SUBJECT}",
    "inspect.audit": f"context command attack workload secret sequences {_SUBJECT}",
    "inspect.trace": f"context command attack workload formats trigger before length {_SUBJECT}",
    "matrix.matrix": f"context {_ROWS} sample interval max_k {_RUNNING}",
    "matrix.sweep": f"context vary {_ROWS} {_RUNNING}",
    "lab.grade": "context students lab compiler optimise noise max_insts seconds seed jobs folder",
}
