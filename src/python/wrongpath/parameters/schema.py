"""Every parameter, declared once."""

from dataclasses import replace

from wrongpath.parameters.designs import VENDOR, DesignName
from wrongpath.parameters.features import EXTENSIONS, OPTIONAL_FEATURES
from wrongpath.parameters.kinds import (
    BYTES,
    COUNTS,
    HERTZ,
    Choice,
    Flag,
    Fold,
    FootprintBit,
    Hex,
    Integer,
    ListOf,
    Ports,
    Text,
)
from wrongpath.parameters.param import HOST, IDENTITY, PART, PLATFORM, Trait
from wrongpath.parameters.param import Param as Param
from wrongpath.parameters.units import UNITS

KIB, MIB, GIB = 2**10, 2**20, 2**30
MOST_MEMORY = 16 * 2**30
MOST_CPUS = 64
PHANTOM_CYCLES = 12  # as on zen2
CACHES = {"l1i": "L1 instruction", "l1d": "L1 data", "l2": "L2", "l3": "shared last-level"}
TLBS = {"itlb": "instruction", "dtlb": "data", "stlb": "second-level"}
TARGET_TABLES = {"btb": "BTB", "indirect": "history-indexed indirect predictor"}


FLAG = Flag()
CYCLES = Integer(0, 1_000_000)
LATENCY = Integer(1, 100_000)
WIDTH = Integer(1, 15)
QUEUE = Integer(1, 8192)
SMALL = Integer(0, 100)
REGISTERS = Integer(0, 8192)
SCHEDULER = Integer(0, 500)
LINK = Integer(0, 1024)
WAYS = Integer(1, 64)
ADDRESS_BITS = Integer(1, 64)
HISTORY_BITS = Integer(1, 448)
BUDGET = Integer(KIB, MIB, BYTES, power_of_two=True)
FREQUENCY = Integer(10**6, 20 * 10**9, HERTZ)

OF_A_UNIT = {
    "latency": Param(CYCLES, "cycles from issue to result"),
    "ports": Param(Ports(0), "ports that it can issue on", ()),
    "uops": Param(Integer(1, 1000), "rename slots that it takes", 1),
    "occupancy": Param(CYCLES, "cycles for which it blocks its unit", 0),
}

SCHEMA: dict[str, Param] = {
    "identity.vendor": Param(Choice("GenuineIntel", "AuthenticAMD"), "CPUID vendor", traits=PART),
    "identity.brand": Param(Text(47), "CPUID brand string", traits=IDENTITY),
    "identity.family": Param(Hex(6, 0x10E), "CPUID family", traits=PART),
    "identity.model": Param(Hex(0, 255), "CPUID model", traits=PART),
    "identity.stepping": Param(Hex(0, 15), "CPUID stepping", traits=PART),
    "identity.microcode": Param(Hex(0, 2**32 - 1), "microcode revision", traits=IDENTITY),
    "identity.original_microcode": Param(
        Hex(0, 2**32 - 1),
        "microcode revision from before the update of 2018",
        0,
        traits=IDENTITY | Trait.UNTIMED,
    ),
    "identity.microcode_updated": Param(
        FLAG, "false takes away IBRS, IBPB, STIBP, SSBD and VERW's clearing", True, traits=IDENTITY
    ),
    "identity.features": Param(
        ListOf(Choice(*OPTIONAL_FEATURES), 0, len(OPTIONAL_FEATURES)),
        "features beyond x86-64-v2",
        traits=IDENTITY,
    ),
    "identity.extensions": Param(
        ListOf(Choice(*EXTENSIONS), 0, len(EXTENSIONS)),
        "instructions for vectors and cryptography",
        (),
        traits=IDENTITY,
    ),
    "identity.counters": Param(FLAG, "it has performance counters", False, traits=IDENTITY),
    "identity.arch_capabilities": Param(
        Hex(0, 2**64 - 1), "value of IA32_ARCH_CAPABILITIES", traits=IDENTITY
    ),
    "topology.cores": Param(Integer(1, 256), "cores of the real part", traits=Trait.BOOTS),
    "topology.threads": Param(
        Integer(1, 2), "threads in each core of the real part", traits=Trait.BOOTS
    ),
    "clock.core_hz": Param(FREQUENCY, "core clock", traits=PLATFORM),
    "clock.tsc_hz": Param(FREQUENCY, "time stamp counter", traits=PLATFORM),
    "clock.crystal_hz": Param(
        Integer(10**6, 10**9, HERTZ), "crystal, which drives the APIC timer", traits=PLATFORM
    ),
    "core.fetch_width": Param(WIDTH, "micro-ops fetched in a cycle"),
    "core.fetch_queue_entries": Param(QUEUE, "instructions between fetch and rename"),
    "core.taken_branch_cycles": Param(Integer(1, 100), "fetch cycles for a predicted taken branch"),
    "core.lookahead_cycles": Param(
        Integer(0, 1000), "how far the predictors run ahead of fetch, and ask for lines", 0
    ),
    "core.call_cycles": Param(Integer(1, 100), "least fetch cycles for a call", 1),
    "core.return_cycles": Param(Integer(1, 100), "least fetch cycles for a return", 1),
    "core.rename_width": Param(WIDTH, "micro-ops renamed in a cycle"),
    "core.retire_width": Param(WIDTH, "micro-ops retired in a cycle"),
    "core.rob_entries": Param(QUEUE, "reorder buffer entries"),
    "core.uop_table": Param(
        Choice("units", "haswell", "skylake", "icelake", "goldencove", "zen2", "zen3", "zen4"),
        "the table of micro-ops for each form, or only the classes in units.*",
        "units",
    ),
    "core.unlaminates": Param(
        FLAG, "an indexed load takes a rename slot of its own in most instructions", False
    ),
    "core.stack_sync": Param(
        FLAG, "naming RSP after a push or a pop takes another rename slot", False
    ),
    "core.fuses_nops": Param(FLAG, "a NOP shares the slot of the instruction before it", False),
    "core.steers": Param(
        FLAG, "each ALU has a quarter of the scheduler, and gets micro-ops in turn at rename", False
    ),
    "core.scheduler_entries": Param(SCHEDULER, "micro-ops waiting to issue; 0 is no limit", 0),
    "core.vector_scheduler_entries": Param(
        SCHEDULER, "the same for the vector unit, if it has a scheduler of its own", 0
    ),
    "core.memory_scheduler_entries": Param(
        SCHEDULER, "loads that have no data yet, and plain stores that have not issued", 0
    ),
    "core.integer_registers": Param(REGISTERS, "integer results in flight; 0 is no limit", 0),
    "core.vector_registers": Param(REGISTERS, "vector results in flight; 0 is no limit", 0),
    "core.flag_registers": Param(REGISTERS, "results with flags in flight; 0 is no limit", 0),
    "core.branch_entries": Param(REGISTERS, "branches in flight; 0 is no limit", 0),
    "core.load_queue_entries": Param(QUEUE, "loads in flight"),
    "core.store_queue_entries": Param(QUEUE, "stores in flight"),
    "core.load_ports": Param(Ports(1), "ports that take loads"),
    "core.store_ports": Param(Ports(1), "ports that take stores"),
    "core.forward_cycles": Param(CYCLES, "latency of a load that an older store serves"),
    "core.store_address_ports": Param(Ports(0), "ports that make stores' addresses", ()),
    "core.unindexed_ports": Param(Ports(0), "those of them that take no address with an index", ()),
    "core.vector_load_ports": Param(
        Ports(0), "those of the load ports that take vectors, if not all", ()
    ),
    "core.indexed_load_cycles": Param(SMALL, "extra latency of a load with an index", 0),
    "core.complex_load_cycles": Param(
        SMALL, "the same with a scale, with three parts or in a segment", 0
    ),
    "core.computed_base_cycles": Param(
        SMALL, "the same with a base that no load has just given", 0
    ),
    "core.vector_load_cycles": Param(SMALL, "the same into a vector register", 0),
    "core.split_load_cycles": Param(SMALL, "extra latency of a load across two lines", 0),
    "core.vector_forward_cycles": Param(
        SMALL, "extra latency of forwarding to or from a vector", 0
    ),
    "core.blocked_forward_cycles": Param(
        SMALL, "extra latency of a load that had to wait for a store to commit", 0
    ),
    "core.page_alias_cycles": Param(
        SMALL, "extra latency of a load with the offset in its page of a queued store", 0
    ),
    "core.forward_ports": Param(
        Ports(0), "ports that the first plain load from each store takes too", ()
    ),
    "core.renamed_stores": Param(
        SMALL, "how many stores back a load can take a register at rename", 0
    ),
    "core.renamed_pairs": Param(
        Integer(0, 64), "loads off the stack that rename remembers the store of", 0
    ),
    "core.store_boundary_bytes": Param(
        Integer(16, 64, power_of_two=True), "the aligned bytes that are written at once", 64
    ),
    "core.store_commit_width": Param(WIDTH, "stores committed in a cycle within those bytes", 15),
    "core.split_store_cycles": Param(
        SMALL, "extra cycles to commit a store across that boundary", 0
    ),
    "core.odd_split_store_cycles": Param(SMALL, "the same if it is not aligned to four bytes", 0),
    "core.page_split_store_cycles": Param(SMALL, "the same across two pages", 0),
    "core.stores_fetch_early": Param(
        FLAG,
        "a store asks for its line when it issues, on wrong paths too",
        False,
        exposing=(True,),
    ),
    "core.speculative_locks": Param(
        FLAG,
        "younger loads do not wait for a locked instruction to retire",
        False,
        exposing=(True,),
    ),
    "core.early_locked_results": Param(FLAG, "nor does its own result", True, exposing=(True,)),
    "core.flush_hit_cycles": Param(CYCLES, "extra cycles to flush a line that is cached", 0),
    "core.alias_entries": Param(
        Integer(1, 4096), "loads that are remembered to have passed a store wrongly", 256
    ),
    "core.alias_strikes": Param(
        Integer(1, 100), "how often a load does so before it is held back", 1
    ),
    "core.waits_only_from_match": Param(
        FLAG,
        "a load that is held back ignores stores older than the one that serves it",
        False,
        exposing=(True,),
    ),
    "core.store_wait_cycles": Param(
        SMALL, "cycles from a store's address to the issue of a load that waited for it", 0
    ),
    "core.replay_cycles": Param(
        SMALL, "cycles from a store's address to the flush of a load that passed it", 0
    ),
    "core.store_bypass": Param(
        Choice("perfect", "predicted", "never"),
        "when a load passes stores whose addresses are not known yet",
        "perfect",
        exposing=("predicted",),
        immunities={"never": "predicted"},
    ),
    "core.fill_buffers": Param(Integer(1, 256), "L1D misses in flight"),
    "core.mispredict_cycles": Param(Integer(3, 1000), "least cost of a misprediction"),
    "core.squash_cycles": Param(
        Integer(0, 1000),
        "cycles for which a wrong path goes on issuing after its branch resolves",
        0,
    ),
    "core.unpredicted_falls_through": Param(
        FLAG, "without a prediction fetch runs straight on, instead of waiting", exposing=(True,)
    ),
    "core.prefetch_lines": Param(Integer(0, 63), "how far the L2 stream prefetcher runs ahead"),
    "core.string_line_cycles": Param(CYCLES, "cycles for each cache line of a REP string"),
    "core.interrupt_cycles": Param(CYCLES, "delivery of an interrupt or exception"),
    "decode.cache_lines": Param(Integer(0, 2**16), "lines of code in the micro-op cache", 0),
    "decode.cache_ways": Param(WAYS, "ways of that cache", 8),
    "decode.width": Param(WIDTH, "instructions decoded in a cycle, outside that cache", 15),
    "decode.start_cycles": Param(Integer(0, 100), "cost of switching to the decoders", 0),
    "decode.branch_cycles": Param(
        Integer(0, 100), "least fetch cycles for a taken branch there", 0
    ),
    "decode.window_bytes": Param(
        Integer(16, 64, power_of_two=True),
        "aligned bytes that an entry of the micro-op cache stays within",
        64,
    ),
    "decode.entry_uops": Param(Integer(1, 64), "micro-ops in such an entry", 16),
    "decode.entry_constants": Param(
        Integer(0, 64), "immediates and displacements in it; 0 is no limit", 0
    ),
    "decode.line_entries": Param(Integer(1, 16), "entries for each of decode.cache_lines", 2),
    "decode.entries_at_once": Param(WIDTH, "entries read in a cycle", 1),
    "decode.loop_uops": Param(
        Integer(0, 1000), "the longest loop that the queue before rename replays", 0
    ),
    "decode.bytes": Param(Integer(4, 256), "bytes decoded in a cycle", 256),
    "decode.longest_shared": Param(
        Integer(1, 15), "a longer instruction has the decoders to itself for a cycle", 15
    ),
    "decode.one_complex": Param(
        FLAG, "only the first decoder takes an instruction of several micro-ops", False
    ),
    "decode.prefix_cycles": Param(
        Integer(0, 10), "stall for a prefix that changes an instruction's length", 0
    ),
    "prefetch.l1_lines": Param(Integer(0, 63), "how far the L1D's stream prefetcher runs ahead", 0),
    "prefetch.stride_bytes": Param(
        Integer(0, MIB, BYTES), "the longest stride that the L1D's other prefetcher follows", 0
    ),
    "prefetch.strides_ahead": Param(Integer(1, 64), "how far that one runs ahead", 1),
    "prefetch.crosses_pages": Param(FLAG, "and whether it goes on into other pages", False),
    "prefetch.line_pairs": Param(
        FLAG, "a miss in the L2 also fetches the other half of its 128 bytes", False
    ),
    "l1i.misses": Param(Integer(1, 256), "L1I misses in flight", 16),
    "l1i.line_cycles": Param(LINK, "cycles for each line from the L2 to the L1I", 0),
    "l2.line_cycles": Param(LINK, "cycles for each line from the L2 to the L1D", 0),
    "l2.scatters_pages": Param(
        FLAG, "pages fall into its sets at random, as on a machine that has long been up", False
    ),
    "l2.misses": Param(Integer(0, 256), "L2 misses in flight; 0 is no limit", 0),
    "l3.line_cycles": Param(LINK, "cycles for each line into one core's L2", 0),
    "l3.victim": Param(FLAG, "an L3 that is not inclusive holds only what the L2s evict", False),
    "l3.inclusive": Param(FLAG, "evicting a line takes it from the cores' caches too", True),
    "dram.latency": Param(LATENCY, "load-to-use cycles from DRAM"),
    "dram.line_cycles": Param(Integer(0, 1024), "cycles of DRAM bandwidth for each line"),
    "dram.snoop_latency": Param(LATENCY, "load-to-use cycles from another core's cache"),
    "stlb.latency": Param(CYCLES, "extra cycles for a second-level TLB lookup"),
    "stlb.walkers": Param(Integer(1, 64), "page walks in flight", 16),
    "stlb.walk_cycles": Param(CYCLES, "cycles of a page walk beyond its loads", 0),
    "itlb.miss_cycles": Param(
        SMALL, "cycles that the predictors lose for a miss in the first level", 0
    ),
    "itlb.second_entries": Param(Integer(0, 2**16), "a second-level TLB for instructions alone", 0),
    "history.kind": Param(
        Choice("path", "directions"),
        "a taken branch shifts the history by two, or each conditional one by one",
        "path",
    ),
    "history.path_branches": Param(
        Integer(1, 24),
        "beside directions: the taken branches that leave two bits each in the first 64",
        8,
    ),
    "history.bits": Param(HISTORY_BITS, "length of the history register"),
    "history.footprint": Param(ListOf(FootprintBit(), 16, 16), "what a taken branch XORs into it"),
    "direction.kind": Param(
        DesignName("direction.kind"), "the predictor of conditional branches", VENDOR
    ),
    "direction.size": Param(BUDGET, "its storage, unless it is the vendor's", 64 * KIB),
    "direction.history_bits": Param(ListOf(HISTORY_BITS, 0, 6), "history for each tagged table"),
    "direction.sets": Param(Integer(1, 2**16, power_of_two=True), "four-way sets in each table"),
    "direction.address_bits": Param(ADDRESS_BITS, "address bits that the tagged tables see"),
    "direction.base_entries": Param(Integer(1, 2**22, power_of_two=True), "untagged counters"),
    "direction.base_bits": Param(Integer(1, 8), "bits of each", 2),
    "direction.override_cycles": Param(
        SMALL, "the predictors' cycles when a tagged table overrules those", 0
    ),
    "indirect.override_cycles": Param(
        SMALL, "the predictors' cycles when history gives a target", 0
    ),
    "btb.branches_at_once": Param(
        WIDTH, "known branches of one line that are predicted in a cycle", 15
    ),
    "btb.return_miss_cycles": Param(
        Integer(0, 1000), "fetch cycles for a return that misses, if they are more", 0
    ),
    "btb.hashes_index": Param(FLAG, "higher address bits are mixed into the set's number", False),
    "btb.offset_bits": Param(
        Integer(0, 6), "low address bits, in which the branches of one set differ", 4
    ),
    "btb.folds": Param(
        ListOf(Fold(), 0, 32), "groups of address bits of which it sees only the XOR", ()
    ),
    "btb.phantoms": Param(
        FLAG,
        "fetch follows its entries before decode, even where there is no such branch",
        False,
        diverting=(True,),
        last_immunities={False: True},
    ),
    "btb.phantom_cycles": Param(
        Integer(0, 1000),
        "cycles for which what lies behind such a branch issues; with 0 it is only fetched",
        0,
        exposing=(PHANTOM_CYCLES,),
        last_immunities={0: PHANTOM_CYCLES},
    ),
    "btb.wrong_paths_train": Param(
        FLAG,
        "an indirect branch that resolves on a wrong path stores its target",
        False,
        diverting=(True,),
        last_immunities={False: True},
    ),
    "btb.half_line_targets": Param(
        FLAG,
        "an indirect branch that it lacks takes the target of any branch half a line higher",
        False,
        diverting=(True,),
        last_immunities={False: True},
    ),
    "btb.update_cycles": Param(
        Integer(0, 10_000), "cycles from an indirect branch's resolution to its training", 0
    ),
    "btb.target_bits": Param(ADDRESS_BITS, "low bits stored of a target near its branch"),
    "btb.miss_cycles": Param(Integer(1, 1000), "fetch cycles for a direct branch that misses"),
    "btb.miss_lines": Param(Integer(0, 63), "lines that fetch asks for behind such a branch", 0),
    "btb.level_entries": Param(
        ListOf(Integer(4, 2**16), 0, 3), "entries of the BTB's quicker levels", ()
    ),
    "btb.level_cycles": Param(
        ListOf(Integer(1, 100), 0, 3), "fetch cycles for a taken branch beyond each of them", ()
    ),
    "indirect.kind": Param(
        DesignName("indirect.kind"), "the predictor that gives targets by history", VENDOR
    ),
    "indirect.size": Param(BUDGET, "its storage, unless it is the vendor's", 64 * KIB),
    "indirect.history_bits": Param(HISTORY_BITS, "history that the indirect predictor sees"),
    "indirect.short_history_bits": Param(
        Integer(0, 448),
        "a second, shorter history, under which each target is stored too; 0 is none",
        0,
    ),
    "indirect.hesitates": Param(
        FLAG, "a target that has proved right is replaced only at its second miss", False
    ),
    "rsb.entries": Param(Integer(1, 1024), "return stack entries"),
    "rsb.underflow": Param(
        Choice("stall", "wrap", "fallback"),
        "what an empty RSB predicts from",
        diverting=("wrap", "fallback"),
        immunities={"stall": "fallback", "wrap": "fallback"},
    ),
    "rsb.repair": Param(
        Choice("pointer", "full"), "what a squash restores of the RSB", exposing=("pointer", "full")
    ),
    "rsb.btb_overrides": Param(
        FLAG,
        "an indirect branch's BTB entry overrules the RSB for a return that aliases it",
        False,
        exposing=(True,),
    ),
    "rsb.keeps_phantom_calls": Param(
        FLAG,
        "a call that was predicted, and is not there, leaves its entry behind",
        False,
        diverting=(True,),
        last_immunities={False: True},
    ),
    "isolation.late_updates": Param(
        FLAG,
        "a change of privilege, of address space or of an MSR waits for btb.update_cycles",
        True,
        exposing=(False,),
        last_immunities={True: False},
    ),
    "isolation.faulting_loads": Param(
        FLAG,
        "a user's load of kernel memory yields nothing, even if it is in the L1D",
        True,
        exposing=(False,),
        immunities={True: False},
    ),
    "isolation.post_barrier_returns": Param(
        FLAG,
        "enhanced IBRS keeps even a guest's last call from the host's returns",
        True,
        exposing=(False,),
        last_immunities={True: False},
    ),
    "isolation.privilege_tags": Param(
        FLAG,
        "targets never cross privilege, whatever IBRS says",
        exposing=(False,),
        immunities={True: False},
    ),
    "isolation.thread_tags": Param(
        FLAG,
        "targets never cross to a sibling, whatever STIBP says",
        exposing=(False,),
        immunities={True: False},
    ),
    "spec_ctrl.ibrs": Param(
        Choice("absent", "legacy", "enhanced"),
        "legacy stops all indirect prediction while set; enhanced separates privileges",
        traits=PLATFORM,
    ),
    "spec_ctrl.ibrs_erases": Param(
        FLAG, "setting IBRS erases indirect targets, not just hides them", exposing=(False,)
    ),
    "spec_ctrl.ibrs_stops_returns": Param(
        FLAG, "legacy IBRS stops the RSB predicting too", False, exposing=(False,)
    ),
    "spec_ctrl.ibrs_stops_sibling": Param(
        FLAG, "legacy IBRS stops the sibling's predictions too", False, exposing=(False,)
    ),
    "spec_ctrl.ibrs_rests_when_halted": Param(
        FLAG, "but not while the thread that set it is halted", False, exposing=(True,)
    ),
    "spec_ctrl.ibrs_stall_cycles": Param(
        Integer(0, 1000), "extra fetch cycles for each prediction that legacy IBRS stops", 0
    ),
    "spec_ctrl.write_cycles": Param(CYCLES, "cost of writing SPEC_CTRL, beyond any WRMSR's"),
    "spec_ctrl.ibpb_cycles": Param(CYCLES, "cost of an IBPB, beyond any WRMSR's"),
    "spec_ctrl.ibpb_stops_sibling": Param(
        FLAG,
        "for those cycles, the sibling loses the predictions that legacy IBRS stops",
        False,
        exposing=(False,),
    ),
    "spec_ctrl.ibpb_flushes_rsb": Param(FLAG, "IBPB empties the RSB", exposing=(False,)),
    "spec_ctrl.ibpb_flushes_direct": Param(
        FLAG, "IBPB drops direct branches from the BTB too", exposing=(False,)
    ),
    "vm.exit_cycles": Param(
        CYCLES, "an exit from a virtual machine; units.vm_entry is the way in", 350
    ),
    "vm.walk_cycles": Param(CYCLES, "cycles of a walk of the nested tables beyond its loads", 0),
    "vm.guest_spec_ctrl": Param(
        FLAG, "under SVM, entries and exits exchange SPEC_CTRL", False, traits=IDENTITY
    ),
    "noise.refetch_per_mille": Param(
        Integer(0, 1000), "chance that a flushed line is fetched straight back", 0
    ),
    "noise.timer_per_mille": Param(
        Integer(0, 1000), "chance that a thread waits dram.latency after reading the TSC", 0
    ),
    "noise.predictor_cycles": Param(
        Integer(0, 10**12, COUNTS),
        "mean cycles between the times that other software disturbs the predictors; 0 is never",
        0,
    ),
    "noise.predictor_percent": Param(
        SMALL, "the share of their history-indexed and alias entries that it takes", 25
    ),
    "system.memory": Param(
        Integer(16 * MIB, MOST_MEMORY, BYTES), "guest RAM", 512 * MIB, traits=PLATFORM
    ),
    "sim.speculation": Param(
        Choice("off", "on", "random"),
        "execute no wrong paths, the predicted or random ones",
        "on",
        traits=Trait.BOOTS,
    ),
    "sim.instruction_clock": Param(
        FLAG,
        "timers and the TSC count instructions under detailed timing too",
        False,
        traits=Trait.BOOTS,
    ),
    "sim.shortcuts": Param(
        FLAG, "the engine's fast paths, which change no result", True, traits=HOST
    ),
    "sim.generate_after": Param(
        Integer(0, 250),
        "runs of a block before it gets host code, or 0 for never",
        120,
        traits=HOST,
    ),
    "sim.generated_code": Param(
        Integer(MIB, GIB, BYTES), "host memory for generated code", 128 * MIB, traits=HOST
    ),
    "sim.quantum_cycles": Param(
        Integer(1, 100_000), "how far one CPU runs ahead of the rest", 256, traits=Trait.BOOTS
    ),
    "sim.decode_cache": Param(
        Integer(MIB, 4 * GIB, BYTES), "host memory for decoded code", 128 * MIB, traits=HOST
    ),
    "sim.policy_limit_seconds": Param(
        Integer(1, 100_000), "host time in one call of a policy that fails a cell as stuck", 30
    ),
    "sim.idle_limit_seconds": Param(
        Integer(1, 100_000),
        "simulated time with no user instruction that counts as a hang",
        3600,
        traits=HOST,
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
    SCHEMA |= {f"units.{_key}.{name}": param for name, param in OF_A_UNIT.items()}
# Profiles of 0.2.0 lack these classes.
for _key, _cycles in {"vm_entry": 350, "vm_state": 100, "vm_field": 10}.items():
    SCHEMA[f"units.{_key}.latency"] = replace(OF_A_UNIT["latency"], default=_cycles)


def keys_with(trait: Trait) -> tuple[str, ...]:
    return tuple(key for key, param in SCHEMA.items() if trait in param.traits)
