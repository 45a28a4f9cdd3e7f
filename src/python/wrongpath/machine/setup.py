"""The one description of a simulation: everything that decides what it does.

A new field, with its traits, is all that commands, checkpoints, records and fingerprints need.
"""

import functools
import random
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from wrongpath._engine import Machine, Predictor, PredictorBench
from wrongpath.errors import RequestError, unknown
from wrongpath.guest.cache import digest
from wrongpath.guest.filesystem import EPOCH
from wrongpath.guest.job import Job
from wrongpath.machine import setup_options as options
from wrongpath.machine.kernel_options import (
    MITIGATION_OPTIONS,
    PTI_OPTIONS,
    minds_siblings,
    options_in,
)
from wrongpath.machine.linux_rows import ALL_BUT_PTI, ROWS, LinuxRow, parse_linux_row
from wrongpath.machine.modes import parse_mode
from wrongpath.machine.setup_options import DEFAULT_MAX_INSTRUCTIONS as DEFAULT_MAX_INSTRUCTIONS
from wrongpath.machine.state import Register
from wrongpath.parameters import Profile
from wrongpath.parameters.cpuid import Table, cpuid_table, is_amd, with_bits
from wrongpath.parameters.designs import KEYS, VENDOR
from wrongpath.parameters.kinds import Value
from wrongpath.parameters.profile import profile_from_values, profile_with
from wrongpath.parameters.schema import MIB, MOST_CPUS
from wrongpath.parameters.uops import uops_for_engine
from wrongpath.policies.source import BUILT_IN, Declarations, PolicySource
from wrongpath.traits import Settled, Stored, Traits, fields_of, unrecorded

if TYPE_CHECKING:
    from wrongpath.policies.designs import Design

ALL_OFF = "mitigations=off"
Cpuid = tuple[tuple[tuple[Register, Register], tuple[Register, Register, Register, Register]], ...]
# A panic ends the run at once, and nothing waits for hardware that is not there.
BASE_OPTIONS = (
    "console=ttyS0 earlyprintk=serial nokaslr panic=-1 reboot=t tsc=reliable no_timer_check "
    "random.trust_bootloader=on pci=off i8042.noaux i8042.nokbd 8250.nr_uarts=1"
)
FOR_KVM = "kvm.enable_pmu=0 kvm_amd.nested=0 kvm_intel.nested=0"
HOSTS_OWN_MEMORY = 384 * MIB


@dataclass(frozen=True)
class Setup:
    # Each parameter has traits of its own, which say when it is settled.
    profile: Annotated[
        Profile,
        Traits(
            (options.CPU, options.SET),
            profile_with,
            Settled.NEVER,
            stored=Stored(
                {"profile": str, "parameters": dict[str, Value], "overrides": (list[str], [])},
                lambda profile: (profile.name, profile.values(), list(profile.overrides())),
                profile_from_values,
            ),
            record=lambda setup: {
                "cpu": setup.profile.name,
                "overrides": setup.profile.overrides(),
            },
        ),
    ]
    job: Annotated[Job, Traits(by_content=True, record=lambda setup: {"job": setup.job.recorded()})]
    mode: Annotated[
        int,
        Traits(
            (options.MODE,),
            parse_mode,
            Settled.AT_START,
            protects=True,
            record=lambda setup: {"mode": None if setup.linux and not setup.mode else setup.mode},
        ),
    ] = 0
    pti: Annotated[bool, Traits((options.PTI,), options.parse_pti, protects=True)] = False
    cmdline: Annotated[str, Traits((options.CMDLINE,), protects=True)] = ""
    # None is our own patched kernel.
    kernel: Annotated[
        Path | None,
        Traits(
            (options.KERNEL,),
            options.parse_file,
            by_content=True,
            record=lambda setup: {"kernel_file": setup.kernel},
        ),
    ] = None
    cores: Annotated[int, Traits((options.CORES,))] = 1
    # By default one, or the real part's number if Linux's choice of mitigations depends on it.
    threads: Annotated[int, Traits((options.THREADS,), options.parse_threads)] = options.AS_NEEDED
    detailed: Annotated[
        bool,
        Traits(
            (options.TIMING,),
            options.parse_timing,
            Settled.NEVER,
            record=lambda setup: {"timing": "detailed" if setup.detailed else "fast"},
        ),
    ] = True
    seed: Annotated[int, Traits((options.SEED,))] = 0
    max_instructions: Annotated[
        int, Traits((options.MAX_INSTS,), options.parse_limit, Settled.NEVER, inherited=False)
    ] = DEFAULT_MAX_INSTRUCTIONS
    # For a planted victim.
    secret: Annotated[
        bytes,
        Traits(
            settled=Settled.AT_START,
            stored=Stored({"secret": (str, "")}, lambda secret: (secret.hex(),), bytes.fromhex),
            record=unrecorded,
        ),
    ] = b""
    # What a restored guest has already seen. Otherwise CPUID follows from the profile.
    cpuid: Annotated[Cpuid, Traits(inherited=False, record=unrecorded)] = ()
    # A row of Linux's own mitigations.
    linux: Annotated[str | None, Traits((options.LINUX,), protects=True)] = None
    # A checkpoint has only its name, so that opening one runs no code.
    policy: Annotated[
        PolicySource | None,
        Traits(
            (options.POLICY,),
            options.parse_policy,
            Settled.NEVER,
            protects=True,
            inherited=False,
            stored=Stored({"policy": (str | None, None)}, lambda policy: (policy and policy.name,)),
            record=lambda setup: {"policy": setup.policy.name if setup.policy else BUILT_IN},
        ),
    ] = None
    # A tarball of Linux to build our own kernel from, instead of Debian's.
    kernel_source: Annotated[
        Path | None,
        Traits((options.KERNEL_SOURCE,), options.parse_file, inherited=False, by_content=True),
    ] = None
    # Of the kernel and the files, by name. Guest.pin() fills them in once it has read those.
    hashes: Annotated[
        tuple[tuple[str, str], ...],
        Traits(settled=Settled.NEVER, record=lambda setup: {"inputs": setup.inputs()}),
    ] = field(default=(), compare=False)
    # Compiled forms of the predictors that the profile names. Any other is compiled when needed.
    designs: Annotated[
        tuple["Design", ...],
        Traits(
            settled=Settled.NEVER,
            inherited=False,
            stored=Stored({}, lambda designs: ()),
            record=unrecorded,
        ),
    ] = field(default=(), compare=False)
    # A Linux row then applies to the host too. The mode, PTI and `cmdline` are the guest's alone.
    virtual: Annotated[bool, Traits((options.VIRTUAL,))] = False
    host_cmdline: Annotated[str, Traits((options.HOST_CMDLINE,), protects=True)] = ""

    @classmethod
    def of(cls, job: Job, values: Mapping[str, Any]) -> "Setup":
        """From values for its own fields and for its job's, by name."""
        own, jobs = ([each.name for each in fields_of(model)] for model in (cls, Job))
        for name in values.keys() - {*own, *jobs}:
            raise unknown("field", name, [*own, *jobs])
        return cls(job=job.extended(values), **{k: v for k, v in values.items() if k in own})

    def stored(self) -> dict[str, Any]:
        """As plain data."""
        return {
            key: value
            for each in fields_of(type(self))
            for key, value in zip(each.stored.keys, each.stored.write(each.of(self)), strict=True)
        }

    def recorded(self) -> dict[str, Any]:
        """What a result says of it."""
        return {k: v for each in fields_of(type(self)) for k, v in each.recorded(self).items()}

    def inputs(self) -> dict[str, str]:
        """A hash of the content of each."""
        own = {"profile": digest([repr(self.profile.values())])}
        own |= {design.key: design.digest for design in self.designs_in_use}
        return own | ({"policy": self.policy.digest()} if self.policy else {}) | dict(self.hashes)

    def fingerprint(self) -> str:
        """Equal for two pinned setups only if they give the same result."""
        named = {each.name for each in fields_of(type(self)) if each.traits.by_content}
        stored = {key: value for key, value in self.stored().items() if key not in named}
        return digest([repr(stored), repr(self.recorded())])

    def unmitigated(self) -> "Setup":
        """With all protection off."""
        off = {each.name: each.default for each in fields_of(type(self)) if each.traits.protects}
        return replace(self, **off).only_as_asked()

    def only_as_asked(self) -> "Setup":
        """Another kernel turns its own mitigations on. Here it has none, unless some are named."""
        asked = set(options_in(self.chosen_options)) & MITIGATION_OPTIONS
        if asked or not self.kernel:
            return self
        return replace(self, cmdline=f"{ALL_OFF} {self.cmdline}".strip())

    def __post_init__(self) -> None:
        if self.linux is not None:
            object.__setattr__(self, "linux", parse_linux_row(self.linux))
        if self.kernel and self.kernel_without:
            raise RequestError(f"the row {self.linux} builds a kernel, so it cannot take --kernel")
        if self.host_cmdline and not self.virtual:
            raise RequestError("--host-cmdline needs --virtual; without that, use --cmdline")
        if self.threads == options.AS_NEEDED:
            object.__setattr__(self, "threads", self._threads_needed())
        if self.threads not in (1, 2):
            raise RequestError(f"a core has 1 or 2 threads, not {self.threads}")
        if not 1 <= self.cores * self.threads <= MOST_CPUS:
            raise RequestError(
                f"cores times threads must be from 1 to {MOST_CPUS}, "
                f"not {self.cores} times {self.threads}"
            )
        if self.pti and set(options_in(self.chosen_options)) & PTI_OPTIONS:
            raise RequestError("choose PTI with --pti, or in --cmdline or --linux, not with both")
        if not 0 <= self.seed < 2**63:
            raise RequestError(f"the seed must be from 0 to 2**63 - 1, not {self.seed}")

    def _threads_needed(self) -> int:
        left_to_linux = self._mitigates(self.chosen_options) and minds_siblings(self.chosen_options)
        least = self.linux_row.threads if self.linux_row else 1
        return max(least, self.profile.number("topology.threads") if left_to_linux else 1)

    def _mitigates(self, options: str) -> bool:
        """Linux's own mitigations are off, unless the user brought a kernel or asked for some."""
        return self.kernel is not None or bool(set(options_in(options)) & MITIGATION_OPTIONS)

    def with_at_least(self, cores: int, threads: int) -> "Setup":
        return replace(self, cores=max(self.cores, cores), threads=max(self.threads, threads))

    @property
    def cpus(self) -> int:
        return self.cores * self.threads

    @property
    def nests(self) -> bool:
        """Whether a host is put around it. A job that has machines of its own is one already."""
        return self.virtual and not self.job.kvm

    @property
    def hosts(self) -> bool:
        return self.virtual or self.job.kvm

    @property
    def real_memory(self) -> int:
        """A host needs room for the guest's files besides its RAM."""
        own = self.profile.number("system.memory")
        return own + own // (4 * MIB) * 2 * MIB + HOSTS_OWN_MEMORY if self.nests else own

    def of_host(self) -> "Setup":
        """As the host around it is booted."""
        return replace(
            self,
            job=Job("", (), kvm=True),
            virtual=False,
            cmdline=self.host_cmdline,
            host_cmdline="",
            pti=False,
            kernel=None,
            linux=None if self.kernel_without else self.linux,
        )

    @property
    def linux_row(self) -> LinuxRow | None:
        return ROWS[self.linux] if self.linux else None

    @property
    def kernel_without(self) -> tuple[str, ...]:
        """Options that our own kernel is to be built without."""
        return self.linux_row.without if self.linux_row else ()

    @property
    def chosen_options(self) -> str:
        row = self.linux_row.command_line() if self.linux_row else ""
        own = "" if self.nests else self.host_cmdline
        return " ".join(filter(None, (row, self.cmdline, own))).strip()

    @property
    def replaces_init(self) -> bool:
        return "rdinit" in options_in(self.cmdline)

    @functools.cached_property
    def declared(self) -> Declarations:
        """By the policy, whose code this runs."""
        return self.policy.load().declarations if self.policy else Declarations()

    @property
    def has_designs(self) -> bool:
        return any(self.profile[key] != VENDOR for key in KEYS)

    @functools.cached_property
    def designs_in_use(self) -> tuple["Design", ...]:
        if not self.has_designs:
            return ()
        from wrongpath.policies.designs import designs_of

        return designs_of(self.profile, self.designs)

    def equip(self, *cores: Predictor) -> int:
        """Gives each core its predictors and its policy. Returns the policy's bits in one core."""
        for core, predictor in enumerate(cores):
            for design in self.designs_in_use:
                design.add_to(predictor, self.profile, self.seed, core)
        if not self.policy:
            return 0
        loaded = self.policy.load()
        return max(loaded.add_to(each, self.profile, self.seed, n) for n, each in enumerate(cores))

    def storage_bits(self) -> dict[str, int]:
        """Of a core's "direction" and "indirect" predictors, and of its "policy"."""
        predictor = PredictorBench(self.profile.for_engine()).predictor
        policy = self.equip(predictor)
        direction, indirect = predictor.storage_bits()
        return {"direction": direction, "indirect": indirect, "policy": policy}

    def command_line(self) -> str:
        chosen = f"{self.declared.cmdline} {self.chosen_options}".strip()
        words = [BASE_OPTIONS]
        # With one CPU, Linux would patch the LOCK prefixes out of its own code.
        if self.profile.number("topology.cores") * self.profile.number("topology.threads") > 1:
            words.append("noreplace-smp")
        if is_amd(self.profile):  # only Intel's CPUID tells the rate, and there is no PIT
            words.append(f"tsc_early_khz={self.profile.number('clock.tsc_hz') // 1000}")
        if not self._mitigates(chosen):
            words.append(ALL_OFF)
        if not set(options_in(chosen)) & PTI_OPTIONS:
            words.append("pti=on" if self.pti else "pti=off")
        if self.job.kvm:
            words.append(FOR_KVM)
        line = " ".join([*words, chosen]).strip()
        # Our kernel keeps IBPB ready for tasks that opt in, and KVM would use it unasked.
        unasked = ALL_OFF in line.split() and "spectre_v2_user" not in options_in(chosen)
        last = " spectre_v2_user=off" if self.job.kvm and unasked else ""
        # In Linux 6.12, ALL_OFF overrules pti=on.
        if options_in(line).get("pti") == "on" and ALL_OFF in line.split():
            line = " ".join([*(word for word in line.split(" ") if word != ALL_OFF), ALL_BUT_PTI])
        return line + last

    def entropy(self) -> bytes:
        return random.Random(f"entropy {self.seed}").randbytes(64)

    def cpuid_table(self) -> Table:
        own = cpuid_table(self.profile, self.cores, self.threads, self.hosts)
        return dict(self.cpuid) or with_bits(own, self.declared.cpuid)

    def new_machine(self, epoch: int = EPOCH) -> Machine:
        """A machine that is wired, but has nothing in its memory."""
        wiring = {"cores": self.cores, "threads": self.threads, "seed": self.seed, "epoch": epoch}
        wiring |= {"hosts": self.hosts, "system.memory": self.real_memory}
        machine = Machine(
            self.profile.for_engine() | wiring, self.cpuid_table(), uops_for_engine(self.profile)
        )
        machine.define_spec_ctrl_bits(self.declared.spec_ctrl_bits)
        self.equip(*map(machine.predictor, range(self.cores)))
        return machine
