#!/usr/bin/env python3
"""How soon does `wrongpath hunt` find flaws that are known, and what does it find in the examples?

hunt_study.py times|examples [DIR]

docs/hunt.md has the results.
"""

import sys
from pathlib import Path

from wrongpath import api
from wrongpath.files import ROOT

SEEDS, SECONDS, CASES = range(5), 300, 1500
LABS_SOLUTION = str(ROOT / "labs" / "5-your-own-ibrs" / "solution" / "policy.py")
MODES = {"privilege-tags": 2, "epoch-ibpb": 4}
EXAMPLES = [*MODES, "address-space-tags", "target-encryption", "history-per-domain", LABS_SOLUTION]
# The CPU, the policy and Linux's row, then a pair and a way that the unweakened design closes.
FLAWS = [
    ("skylake", "privilege-tags:tag_btb=false", None, "user-kernel", "indirect"),
    ("skylake", "address-space-tags:bits=1", None, "cross-process", "indirect"),
    ("skylake", "target-encryption:fixed_key=true", None, "user-kernel", "indirect"),
    ("skylake", "epoch-ibpb:bits=0,flush_on_wrap=false", None, "user-kernel", "indirect"),
    ("skylake", "history-per-domain:saved_bits=0", None, "user-kernel", "history"),
    ("goldencove", "builtin", "eibrs", "user-kernel", "history"),
    ("skylake", "builtin", "retpoline", "user-kernel", "return"),
]


def setup_for(cpu: str, policy: str, linux: str | None = None, seed: int = 0) -> api.Setup:
    mode, source = MODES.get(policy.partition(":")[0], 0), api.find_policy(policy)
    return api.Setup(api.cpu(cpu), api.Job("", ()), mode, policy=source, linux=linux, seed=seed)


def times(folder: Path) -> None:
    for cpu, policy, linux, pair, way in FLAWS:
        setups = (setup_for(cpu, policy, linux, seed) for seed in SEEDS)
        hunts = (api.hunt(s, folder, SECONDS, pairs=[pair], ways=[way], first=True) for s in setups)
        seconds = (f"{hunt.findings[0].seconds:.0f}" if hunt.findings else "none" for hunt in hunts)
        print(f"{linux or policy} on {cpu}: {', '.join(seconds)} s", flush=True)


def examples(folder: Path) -> None:
    for policy in EXAMPLES:
        hunt = api.hunt(setup_for("skylake", policy), folder / Path(policy).stem, cases=CASES)
        found = sorted(Path(finding.folder).name for finding in hunt.findings)
        print(f"{policy}, in {hunt.seconds:.0f} s: {', '.join(found) or 'nothing'}", flush=True)


if __name__ == "__main__":
    studies = {"times": times, "examples": examples}
    if not sys.argv[1:] or sys.argv[1] not in studies:
        sys.exit(__doc__)
    studies[sys.argv[1]](Path(sys.argv[2] if sys.argv[2:] else "m5out"))
