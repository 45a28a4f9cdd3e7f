"""Linux's command-line options for its mitigations, and which of them a booted kernel ignored.

The kernel's own list of unknown parameters is no help: it also holds options that work.
"""

import difflib
from collections.abc import Iterator, Mapping

PTI_OPTIONS = frozenset({"pti", "nopti"})
OFF_ONLY = """mds tsx_async_abort mmio_stale_data l1tf l1d_flush srbds gather_data_sampling tsa
vmscape reg_file_data_sampling indirect_target_selection spec_rstack_overflow nopti nospectre_v1
nospectre_v2 nospec_store_bypass_disable"""

# For each value of an option: a line of sysfs, and a text that it holds if the value took effect.
V2, SSB = "spectre_v2", "spec_store_bypass"
EFFECTS: dict[str, dict[str, tuple[str, str] | None]] = {
    "mitigations": dict.fromkeys(["off", "auto", "auto,nosmt"]),
    "pti": dict.fromkeys(["on", "off", "auto"]),
    "spectre_bhi": dict.fromkeys(["on", "off"]),
    "spectre_v2": {
        **dict.fromkeys(["off", "auto"]),
        **dict.fromkeys(["retpoline", "retpoline,generic"], (V2, "Retpolines")),
        **dict.fromkeys(["retpoline,lfence", "retpoline,amd"], (V2, "LFENCE")),
        **dict.fromkeys(["eibrs", "eibrs,retpoline", "eibrs,lfence"], (V2, "Enhanced")),
        "on": (V2, "Mitigation"),
        "ibrs": (V2, ": IBRS"),
    },
    "spectre_v2_user": {
        **dict.fromkeys(["off", "auto"]),
        **dict.fromkeys(["prctl", "seccomp"], (V2, "IBPB: conditional")),
        **dict.fromkeys(["on", "prctl,ibpb", "seccomp,ibpb"], (V2, "IBPB: always-on")),
        "stibp": (V2, "STIBP: forced"),
    },
    "spec_store_bypass_disable": {
        **dict.fromkeys(["off", "auto"]),
        "on": (SSB, "Store Bypass disabled\n"),
        "prctl": (SSB, "Store Bypass disabled via prctl"),
        "seccomp": (SSB, "Store Bypass disabled via prctl and seccomp"),
    },
    "retbleed": {
        **dict.fromkeys(["off", "auto", "auto,nosmt"]),
        **dict.fromkeys(["ibpb", "ibpb,nosmt"], ("retbleed", "IBPB")),
        **dict.fromkeys(["unret", "unret,nosmt"], ("retbleed", "thunk")),
        "stuff": ("retbleed", "Stuffing"),
    },
}

# Options of vendors' kernels of 2018 and of other architectures, with what works here.
NO_IBRS = "spectre_v2=off turns off IBRS and retpolines, and spectre_v2=ibrs turns on IBRS"
NO_IBPB = "spectre_v2_user=off turns off IBPB and STIBP, and spectre_v2_user=on turns them on"
FOREIGN = {
    **dict.fromkeys(["noibrs", "ibrs", "noretpoline", "retpoline", "spec_ctrl"], NO_IBRS),
    **dict.fromkeys(["noibpb", "ibpb", "nostibp", "stibp"], NO_IBPB),
    **dict.fromkeys(["kpti", "nokpti", "kaiser", "nokaiser"], "pti=off or pti=on works"),
    **dict.fromkeys(["ssbd", "nossbd"], "spec_store_bypass_disable=off or =on works"),
    "nospec": "mitigations=off works",
}
WORKING = frozenset([*EFFECTS, *OFF_ONLY.split()])
MITIGATION_OPTIONS = WORKING | frozenset(FOREIGN)
INSTEAD = {
    "spectre_v2": "spectre_v2=retpoline works on any CPU",
    "retbleed": "--mode 4 writes IBPB at each entry on any CPU that has it",
}


def options_in(cmdline: str) -> dict[str, str]:
    """Each option's last value. Linux takes a dash in a name for an underscore."""
    words = (word.partition("=") for word in cmdline.split())
    return {name.replace("-", "_"): value for name, _, value in words}


def minds_siblings(cmdline: str) -> bool:
    """Whether Linux is left a choice that depends on SMT: of safe RET, or of STIBP."""
    options = options_in(cmdline)
    if options.get("mitigations") == "off":
        return False
    no_v2 = options.get("spectre_v2") == "off" or "nospectre_v2" in options
    for_tasks = options.get("spectre_v2_user", "off" if no_v2 else "auto")
    return for_tasks != "off" or options.get("spec_rstack_overflow") != "off"


def vulnerabilities_in(facts: Mapping[str, str]) -> dict[str, str]:
    """What sysfs says of each flaw, from init's report."""
    return {
        key.removeprefix("vulnerabilities/"): line
        for key, line in sorted(facts.items())
        if key.startswith("vulnerabilities/")
    }


def ignored_options(cmdline: str, facts: Mapping[str, str]) -> Iterator[str]:
    """A warning for each option that had no effect, going by what init reported."""
    lines = vulnerabilities_in(facts)
    on = [
        f"{flaw} ({line.removeprefix('Mitigation: ')})"
        for flaw, line in lines.items()
        if (line.startswith("Mitigation") and not line.endswith("via prctl"))
        or "IBPB: always-on" in line
    ]
    options = options_in(cmdline)
    for name, value in options.items():
        if advice := _advice(name, value, lines, options.get("mitigations") == "off"):
            option = f"{name}={value}" if value else name
            yield f"this kernel ignores {option}; {advice}. Still on: {', '.join(on) or 'nothing'}"


def misspelled_for_host(cmdline: str) -> Iterator[str]:
    """A host reports nothing of what it has turned on, so only the spelling can be checked."""
    for name, value in options_in(cmdline).items():
        if advice := _advice(name, value, {}, False):
            option = f"{name}={value}" if value else name
            defaults = ". Its default mitigations are on" * (name in MITIGATION_OPTIONS)
            yield f"the host's kernel ignores {option}; {advice}{defaults}"


def _advice(name: str, value: str, lines: Mapping[str, str], all_off: bool) -> str:
    if name in FOREIGN:
        return FOREIGN[name]
    if name not in WORKING:
        close = difflib.get_close_matches(name, sorted(WORKING), n=1, cutoff=0.85)
        return f"the option is spelled {close[0]}" if close else ""
    if name not in EFFECTS:
        return ""
    if value not in EFFECTS[name]:
        return f"its values are {' | '.join(sorted(EFFECTS[name]))}"
    effect = EFFECTS[name][value]
    if effect is None or effect[1] in lines.get(effect[0], effect[1]) + "\n":
        return ""
    if all_off:
        return "it works only without mitigations=off"
    return f"it does not apply to this CPU{f', but {INSTEAD[name]}' if name in INSTEAD else ''}"
