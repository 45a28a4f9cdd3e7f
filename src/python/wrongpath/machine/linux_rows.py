"""Linux's own mitigations, as named rows to stand beside the six modes."""

from collections.abc import Mapping
from dataclasses import dataclass

from wrongpath.errors import choose
from wrongpath.parameters import Profile

# Each of these answers a flaw that was published after February 2022, or after May 2018.
SINCE_2022 = (
    "mmio_stale_data=off retbleed=off spectre_bhi=off gather_data_sampling=off "
    "spec_rstack_overflow=off reg_file_data_sampling=off indirect_target_selection=off tsa=off "
    "vmscape=off"
)
SINCE_2018 = (
    f"spec_store_bypass_disable=off l1tf=off mds=off tsx_async_abort=off srbds=off {SINCE_2022}"
)
NOTHING = f"{SINCE_2018} nospectre_v1 spectre_v2=off"
# As under mitigations=off, a task can still opt in to IBPB and to SSBD.
ALL_BUT_PTI = NOTHING.replace("spec_store_bypass_disable=off", "spectre_v2_user=prctl")


@dataclass(frozen=True)
class LinuxRow:
    description: str
    options: str
    # The facts, and the text in one of them, by which the guest shows that the mitigation is on.
    evidence: tuple[str, str] = ("release", "")
    on_top_of: str = NOTHING
    without: tuple[str, ...] = ()  # options of the kernel's build
    threads: int = 1
    feature: str = ""  # that the CPU must have, where the guest shows nothing
    for_machines: bool = False  # it does nothing unless there are virtual machines

    def command_line(self) -> str:
        """Without the options underneath that the row's own replace."""
        own = {word.partition("=")[0] for word in self.options.split()}
        kept = [word for word in self.on_top_of.split() if word.partition("=")[0] not in own]
        return " ".join([*kept, self.options])

    def suits(self, profile: Profile) -> bool:
        return self.feature in ("", *profile.as_loaded().items("identity.features"))

    def in_force(self, facts: Mapping[str, str]) -> bool:
        names, text = self.evidence
        return any(text in facts.get(name, "") for name in names.split())


def _v2(text: str) -> tuple[str, str]:
    return "vulnerabilities/spectre_v2", text


KERNEL_ONLY = "spectre_v2_user=off norsb_fill"
EIBRS = "Enhanced / Automatic IBRS"

ROWS = {
    "default": LinuxRow("whatever Linux picks for the CPU", "pti=auto", on_top_of=""),
    "retpoline": LinuxRow(
        "retpolines in the kernel", f"spectre_v2=retpoline {KERNEL_ONLY}", _v2("Retpolines")
    ),
    "ibrs": LinuxRow("IBRS in the kernel", f"spectre_v2=ibrs {KERNEL_ONLY}", _v2(": IBRS")),
    "eibrs": LinuxRow("enhanced or automatic IBRS", f"spectre_v2=eibrs {KERNEL_ONLY}", _v2(EIBRS)),
    "eibrs-bhi": LinuxRow(
        "eIBRS, with BHI_DIS_S or a loop that clears the history",
        f"spectre_v2=eibrs spectre_bhi=on {KERNEL_ONLY}",
        _v2(EIBRS),
    ),
    "eibrs-retpoline": LinuxRow(
        "eIBRS and retpolines, with RRSBA off",
        f"spectre_v2=eibrs,retpoline {KERNEL_ONLY}",
        _v2(f"{EIBRS} + Retpolines"),
    ),
    "return-thunk": LinuxRow(
        "AMD's return thunk",
        "retbleed=unret",
        ("vulnerabilities/retbleed", "Mitigation: untrained return thunk"),
    ),
    "safe-ret": LinuxRow(
        "AMD's safe RET, under which every return is mispredicted into a trap",
        "spec_rstack_overflow=safe-ret",
        ("vulnerabilities/spec_rstack_overflow", "Safe RET"),
    ),
    "call-depth": LinuxRow(
        "retpolines, and a refill of the RSB before it runs empty",
        f"spectre_v2=retpoline retbleed=stuff {KERNEL_ONLY}",
        ("vulnerabilities/retbleed", "Mitigation: Stuffing"),
    ),
    "aligned-thunks": LinuxRow(
        "eIBRS, with indirect branches and returns moved to the upper half of a line",
        f"spectre_v2=eibrs indirect_target_selection=on {KERNEL_ONLY}",
        ("vulnerabilities/indirect_target_selection", "Aligned branch/return thunks"),
    ),
    "ibpb-entry": LinuxRow(
        "Linux's own IBPB at each kernel entry",
        "retbleed=ibpb spec_rstack_overflow=ibpb",
        ("vulnerabilities/retbleed vulnerabilities/spec_rstack_overflow", "Mitigation: IBPB"),
    ),
    "ipred-dis": LinuxRow(
        "eIBRS with IPRED_DIS_S, which stops the kernel's indirect predictions",
        f"spectre_v2=eibrs spec_ctrl_set=0x10 {KERNEL_ONLY}",
        _v2(EIBRS),
        feature="ipred_ctrl",
    ),
    "ibpb-conditional": LinuxRow(
        "IBPB around tasks that opt in", "spectre_v2_user=prctl", _v2("IBPB: conditional")
    ),
    "ibpb-always": LinuxRow(
        "IBPB at each switch of process", "spectre_v2_user=prctl,ibpb", _v2("IBPB: always-on")
    ),
    "stibp": LinuxRow(
        "STIBP always, on two threads", "spectre_v2_user=stibp", _v2("STIBP: forced"), threads=2
    ),
    "ssbd": LinuxRow(
        "SSBD always",
        "spec_store_bypass_disable=on",
        ("vulnerabilities/spec_store_bypass", "Store Bypass disabled"),
    ),
    "rsb-fill": LinuxRow("RSB filling at each switch of task", "rsb_fill", _v2("RSB filling")),
    "vm-ibpb": LinuxRow(
        "IBPB when a CPU changes virtual machine",
        "spectre_v2_user=prctl",
        _v2("IBPB: conditional"),
        for_machines=True,
    ),
    "vm-rsb-fill": LinuxRow(
        "RSB filling at each exit from a virtual machine", "vmexit_rsb_fill", for_machines=True
    ),
    "vm-ibpb-user": LinuxRow(
        "IBPB on the way from a virtual machine to user space, and on changing machine",
        "vmscape=force spectre_v2_user=prctl",
        _v2("IBPB: conditional"),
        for_machines=True,
    ),
    "pti": LinuxRow("PTI, with PCID where there is one", "pti=on", ("flags", " pti")),
    "pti-nopcid": LinuxRow("PTI without PCID", "pti=on nopcid noinvpcid", ("flags", " pti")),
    "no-retpoline-build": LinuxRow(
        "a kernel built without retpolines, and nothing on", "nopti", without=("RETPOLINE",)
    ),
    "nopti-noibrs-noibpb": LinuxRow(
        "the mitigations of May 2018, with these options",
        "nopti noibrs noibpb",
        on_top_of=SINCE_2018,
    ),
    "nopti-nospectre_v2": LinuxRow(
        "the same, with these options", "nopti nospectre_v2", on_top_of=SINCE_2018
    ),
}


def parse_linux_row(text: str) -> str:
    return choose("Linux row", text, ROWS)
