"""Every parameter, declared once."""

from dataclasses import dataclass

from wrongpath._engine import UNITS
from wrongpath.parameters.features import OPTIONAL_FEATURES
from wrongpath.parameters.kinds import (
    BYTES,
    HERTZ,
    Choice,
    Flag,
    FootprintBit,
    Integer,
    Kind,
    ListOf,
    Ports,
    Text,
    Value,
)

KIB, MIB, GIB = 2**10, 2**20, 2**30
MOST_CPUS = 64
CACHES = {"l1i": "L1 instruction", "l1d": "L1 data", "l2": "L2", "l3": "shared last-level"}
TLBS = {"itlb": "instruction", "dtlb": "data", "stlb": "second-level"}
TARGET_TABLES = {"btb": "BTB", "indirect": "history-indexed indirect predictor"}


@dataclass(frozen=True)
class Param:
    kind: Kind
    description: str
    default: Value | None = None  # without one, every profile must give a value


FLAG = Flag()
CYCLES = Integer(0, 1_000_000)
LATENCY = Integer(1, 100_000)
WIDTH = Integer(1, 15)
QUEUE = Integer(1, 8192)
WAYS = Integer(1, 64)
ADDRESS_BITS = Integer(1, 64)
HISTORY_BITS = Integer(1, 448)
FREQUENCY = Integer(10**6, 20 * 10**9, HERTZ)

SCHEMA: dict[str, Param] = {
    "identity.vendor": Param(Choice("GenuineIntel", "AuthenticAMD"), "CPUID vendor"),
    "identity.brand": Param(Text(47), "CPUID brand string"),
    "identity.family": Param(Integer(6, 0x10E), "CPUID family"),
    "identity.model": Param(Integer(0, 255), "CPUID model"),
    "identity.stepping": Param(Integer(0, 15), "CPUID stepping"),
    "identity.microcode": Param(Integer(0, 2**32 - 1), "microcode revision"),
    "identity.original_microcode": Param(
        Integer(0, 2**32 - 1), "microcode revision from before the update of 2018", 0
    ),
    "identity.microcode_updated": Param(
        FLAG, "false takes away IBRS, IBPB, STIBP, SSBD and VERW's clearing", True
    ),
    "identity.features": Param(
        ListOf(Choice(*OPTIONAL_FEATURES), 0, len(OPTIONAL_FEATURES)),
        "features beyond x86-64-v2",
    ),
    "identity.arch_capabilities": Param(Integer(0, 2**64 - 1), "value of IA32_ARCH_CAPABILITIES"),
    "topology.cores": Param(Integer(1, 256), "cores of the real part"),
    "topology.threads": Param(Integer(1, 2), "threads in each core of the real part"),
    "clock.core_hz": Param(FREQUENCY, "core clock"),
    "clock.tsc_hz": Param(FREQUENCY, "time stamp counter"),
    "clock.crystal_hz": Param(Integer(10**6, 10**9, HERTZ), "crystal, which drives the APIC timer"),
    "core.fetch_width": Param(WIDTH, "instructions fetched in a cycle"),
    "core.fetch_queue_entries": Param(QUEUE, "instructions between fetch and rename"),
    "core.taken_branch_cycles": Param(Integer(1, 100), "fetch cycles for a predicted taken branch"),
    "core.lookahead_cycles": Param(
        Integer(0, 1000), "how far the predictors run ahead of fetch, and ask for lines", 0
    ),
    "core.call_cycles": Param(Integer(1, 100), "least fetch cycles for a call", 1),
    "core.rename_width": Param(WIDTH, "micro-ops renamed in a cycle"),
    "core.retire_width": Param(WIDTH, "instructions retired in a cycle"),
    "core.rob_entries": Param(QUEUE, "reorder buffer entries"),
    "core.load_queue_entries": Param(QUEUE, "loads in flight"),
    "core.store_queue_entries": Param(QUEUE, "stores in flight"),
    "core.load_ports": Param(Ports(1), "ports that take loads"),
    "core.store_ports": Param(Ports(1), "ports that take stores"),
    "core.forward_cycles": Param(CYCLES, "latency of a load that an older store serves"),
    "core.store_bypass": Param(
        Choice("perfect", "predicted", "never"),
        "when a load passes stores whose addresses are not known yet",
        "perfect",
    ),
    "core.fill_buffers": Param(Integer(1, 256), "L1D misses in flight"),
    "core.mispredict_cycles": Param(Integer(3, 1000), "least cost of a misprediction"),
    "core.unpredicted_falls_through": Param(
        FLAG, "without a prediction fetch runs straight on, instead of waiting"
    ),
    "core.prefetch_lines": Param(Integer(0, 63), "how far the L2 stream prefetcher runs ahead"),
    "core.string_line_cycles": Param(CYCLES, "cycles for each cache line of a REP string"),
    "core.interrupt_cycles": Param(CYCLES, "delivery of an interrupt or exception"),
    "decode.cache_lines": Param(Integer(0, 2**16), "lines of code in the micro-op cache", 0),
    "decode.width": Param(WIDTH, "instructions decoded in a cycle, outside that cache", 15),
    "decode.start_cycles": Param(Integer(0, 100), "cost of switching to the decoders", 0),
    "decode.branch_cycles": Param(
        Integer(0, 100), "least fetch cycles for a taken branch there", 0
    ),
    "l3.inclusive": Param(FLAG, "evicting a line takes it from the cores' caches too", True),
    "dram.latency": Param(LATENCY, "load-to-use cycles from DRAM"),
    "dram.line_cycles": Param(Integer(0, 1024), "cycles of DRAM bandwidth for each line"),
    "dram.snoop_latency": Param(LATENCY, "load-to-use cycles from another core's cache"),
    "stlb.latency": Param(CYCLES, "extra cycles for a second-level TLB lookup"),
    "history.bits": Param(HISTORY_BITS, "path history register; a taken branch shifts it by two"),
    "history.footprint": Param(ListOf(FootprintBit(), 16, 16), "what a taken branch XORs into it"),
    "direction.history_bits": Param(ListOf(HISTORY_BITS, 0, 6), "history for each tagged table"),
    "direction.sets": Param(Integer(1, 2**16, power_of_two=True), "four-way sets in each table"),
    "direction.address_bits": Param(ADDRESS_BITS, "address bits that the tagged tables see"),
    "direction.base_entries": Param(Integer(1, 2**22, power_of_two=True), "untagged counters"),
    "btb.target_bits": Param(ADDRESS_BITS, "low bits stored of a target near its branch"),
    "btb.miss_cycles": Param(Integer(1, 1000), "fetch cycles for a direct branch that misses"),
    "btb.level_entries": Param(
        ListOf(Integer(4, 2**16), 0, 3), "entries of the BTB's quicker levels", ()
    ),
    "btb.level_cycles": Param(
        ListOf(Integer(1, 100), 0, 3), "fetch cycles for a taken branch beyond each of them", ()
    ),
    "indirect.history_bits": Param(HISTORY_BITS, "history that the indirect predictor sees"),
    "rsb.entries": Param(Integer(1, 1024), "return stack entries"),
    "rsb.underflow": Param(Choice("stall", "wrap", "fallback"), "what an empty RSB predicts from"),
    "rsb.repair": Param(Choice("pointer", "full"), "what a squash restores of the RSB"),
    "rsb.btb_overrides": Param(
        FLAG, "an indirect branch's BTB entry overrules the RSB for a return that aliases it", False
    ),
    "isolation.faulting_loads": Param(
        FLAG, "a user's load of kernel memory yields nothing, even if it is in the L1D", True
    ),
    "isolation.privilege_tags": Param(FLAG, "targets never cross privilege, whatever IBRS says"),
    "isolation.thread_tags": Param(FLAG, "targets never cross to a sibling, whatever STIBP says"),
    "spec_ctrl.ibrs": Param(
        Choice("absent", "legacy", "enhanced"),
        "legacy stops all indirect prediction while set; enhanced separates privileges",
    ),
    "spec_ctrl.ibrs_erases": Param(
        FLAG, "setting IBRS erases indirect targets, not just hides them"
    ),
    "spec_ctrl.ibrs_stops_returns": Param(FLAG, "legacy IBRS stops the RSB predicting too", False),
    "spec_ctrl.ibrs_stops_sibling": Param(
        FLAG, "legacy IBRS stops the sibling's predictions too", False
    ),
    "spec_ctrl.ibrs_stall_cycles": Param(
        Integer(0, 1000), "extra fetch cycles for each prediction that legacy IBRS stops", 0
    ),
    "spec_ctrl.write_cycles": Param(CYCLES, "cost of writing SPEC_CTRL, beyond any WRMSR's"),
    "spec_ctrl.ibpb_cycles": Param(CYCLES, "cost of an IBPB, beyond any WRMSR's"),
    "spec_ctrl.ibpb_flushes_rsb": Param(FLAG, "IBPB empties the RSB"),
    "spec_ctrl.ibpb_flushes_direct": Param(FLAG, "IBPB drops direct branches from the BTB too"),
    "noise.refetch_per_mille": Param(
        Integer(0, 1000), "chance that a flushed line is fetched straight back", 0
    ),
    "noise.timer_per_mille": Param(
        Integer(0, 1000), "chance that a thread waits dram.latency after reading the TSC", 0
    ),
    "system.memory": Param(Integer(16 * MIB, 3 * GIB, BYTES), "guest RAM", 512 * MIB),
    "sim.speculation": Param(
        Choice("off", "on", "random"), "execute no wrong paths, the predicted or random ones", "on"
    ),
    "sim.instruction_clock": Param(
        FLAG, "timers and the TSC count instructions under detailed timing too", False
    ),
    "sim.shortcuts": Param(FLAG, "block chaining and host pointers, which change no result", True),
    "sim.quantum_cycles": Param(Integer(1, 100_000), "how far one CPU runs ahead of the rest", 256),
    "sim.decode_cache": Param(
        Integer(MIB, 4 * GIB, BYTES), "host memory for decoded code", 128 * MIB
    ),
    "sim.idle_limit_seconds": Param(
        Integer(1, 100_000), "simulated time with no user instruction that counts as a hang", 3600
    ),
}

for _key, _name in CACHES.items():
    _least = 0 if _key == "l3" else KIB  # some parts have no L3
    SCHEMA[f"{_key}.size"] = Param(Integer(_least, GIB, BYTES), f"{_name} cache size")
    SCHEMA[f"{_key}.ways"] = Param(WAYS, f"{_name} cache ways")
    SCHEMA[f"{_key}.latency"] = Param(LATENCY, f"load-to-use cycles from the {_name} cache")
for _key, _name in TLBS.items():
    SCHEMA[f"{_key}.entries"] = Param(Integer(1, 2**16), f"{_name} TLB entries")
    SCHEMA[f"{_key}.ways"] = Param(WAYS, f"{_name} TLB ways")
for _key, _name in TARGET_TABLES.items():
    SCHEMA[f"{_key}.entries"] = Param(Integer(1, 2**20), f"{_name} entries")
    SCHEMA[f"{_key}.ways"] = Param(WAYS, f"{_name} ways")
    SCHEMA[f"{_key}.address_bits"] = Param(ADDRESS_BITS, f"address bits that the {_name} sees")
    SCHEMA[f"{_key}.tag_bits"] = Param(Integer(1, 32), f"{_name} tag bits")
for _key in UNITS:
    SCHEMA[f"units.{_key}.latency"] = Param(CYCLES, "cycles from issue to result")
    SCHEMA[f"units.{_key}.ports"] = Param(Ports(0), "ports that it can issue on", ())
    SCHEMA[f"units.{_key}.uops"] = Param(Integer(1, 1000), "rename slots that it takes", 1)
    SCHEMA[f"units.{_key}.occupancy"] = Param(CYCLES, "cycles for which it blocks its unit", 0)
