"""Small experiments that each lean on one mechanism of a CPU. Each gives a number for a profile."""

from collections.abc import Callable

from bare import DATA, PAGE, laps, loaded, run_laps
from wrongpath._engine import BRANCH_KINDS, PredictorBench
from wrongpath.parameters import Profile

Experiment = Callable[[Profile], float]
Branch = tuple[str, int, int]  # the kind, where it is and where it goes

KIB = 1024
MEMORY = DATA + 16 * PAGE  # RSI points here, and so does what it points to
PC, TARGET = 0x401000, 0x405550
SPEC_CTRL, PRED_CMD, IBRS = 0x48, 0x49, 1


def times(count: int, text: str) -> str:
    return f".rept {count}; {text}; .endr"


def looped(body: str, before: str = "", rounds: int = 20) -> str:
    """The second of two passes is the last lap."""
    return f"""
        mov ${MEMORY}, %esi; mov %rsi, (%rsi); mov $2, %r14d
        {before}
        7: mov ${rounds}, %r15d; lap
        .balign 64; 8: {body}
        dec %r15d; jnz 8b
        lap; dec %r14d; jnz 7b"""


def cycles(body: str, before: str = "", rounds: int = 20, cores: int = 1) -> Experiment:
    """For each round of a warm loop."""
    return lambda cpu: laps(looped(body, before, rounds), cpu, cores)[-1] / rounds


def counted(name: str, body: str) -> Experiment:
    def experiment(cpu: Profile) -> float:
        machine = loaded(looped(body), cpu)
        run_laps(machine)
        return machine.counters()[f"system.cpu.{name}"]

    return experiment


def result(text: str) -> Experiment:
    """What it leaves in EAX."""

    def experiment(cpu: Profile) -> float:
        machine = loaded(f"xor %eax, %eax; {text}", cpu)
        run_laps(machine)
        return machine.register(0) % 2**32

    return experiment


def cpuid(leaf: int, register: str, then: str = "") -> Experiment:
    return result(f"mov ${leaf}, %eax; xor %ecx, %ecx; cpuid; mov %{register}, %eax; {then}")


def chase(lines: int, stride: int = 64) -> Experiment:
    """Dependent loads round a ring, in an order that no prefetcher follows. `lines` is 2**n."""
    ring = f"""
        xor %eax, %eax; mov ${lines}, %ecx
        1: lea 1(%rax, %rax, 4), %edx; and ${lines - 1}, %edx
        imul ${stride}, %eax; imul ${stride}, %edx, %ebx; add %rsi, %rbx; mov %rbx, (%rsi, %rax)
        mov %edx, %eax; dec %ecx; jnz 1b; mfence"""
    return cycles("mov (%rsi), %rsi", ring, rounds=lines)


def flushed(body: str, lines: int, stride: int) -> Experiment:
    """`body` runs once for each of the lines, at RDI, after they have all been evicted."""

    def each(text: str) -> str:
        return f"mov %rsi, %rdi; {times(lines, f'{text}; add ${stride}, %rdi')}; mfence; lfence"

    return cycles(f"{each('clflush (%rdi)')}; {each(body)}", rounds=3)


def jumps(count: int, apart: int = 16) -> str:
    return times(count, f"jmp 1f; .balign {apart}; 1:")


def beside_a_writer(body: str) -> Experiment:
    """A second core, in real mode, keeps writing the line at 0x9000."""
    start_it = """
        movl $0x900006ff, 0x8000; movw $0xfaeb, 0x8004  # INC word [0x9000], and jump back
        mov $0xfee00000, %ebx; movl $0x1ff, 0xf0(%rbx); movl $1 << 24, 0x310(%rbx)
        movl $0x4500, 0x300(%rbx); movl $0x4608, 0x300(%rbx)  # INIT and STARTUP
        1: cmpw $0, 0x9000; je 1b"""
    return cycles(body, start_it, rounds=200, cores=2)


def mispredictions(*steps: Branch | Callable[[PredictorBench], object]) -> Experiment:
    """Of the predictors alone, in the last of many rounds. Thread 0 runs the branches."""

    def experiment(cpu: Profile) -> float:
        bench, wrong = PredictorBench(cpu.for_engine()), 0
        for kind, pc, _ in (step for step in steps if not callable(step)):
            if kind == "conditional":  # until it has been taken, no predictor knows of it
                bench.execute(0, BRANCH_KINDS.index(kind), pc, pc + 0x100, pc + 0x100)
        for _ in range(12):
            wrong = 0
            for step in steps:
                if callable(step):
                    step(bench)
                    continue
                kind, pc, target = step
                direct = pc + 0x100 if kind == "conditional" else target
                wrong += bench.execute(0, BRANCH_KINDS.index(kind), pc, target, direct) != target
        return wrong

    return experiment


def indirect(pc: int = PC, target: int = TARGET) -> Branch:
    return "indirect_jump", pc, target


def conditional(pc: int, taken: bool) -> Branch:
    return "conditional", pc, pc + (0x100 if taken else 1)


def after_paths(*branches: Branch, distance: int = 1) -> list[Branch]:
    """Only a jump that is `distance` taken branches back tells which of `branches` comes."""
    same = [("jump", 0x500000 + 64 * n, 0x500020 + 64 * n) for n in range(200)]
    return [
        step
        for n, branch in enumerate(branches)
        for step in (
            *same[: 100 - distance],
            ("jump", 0x600000 + 8 * n, 0),
            *same[: distance - 1],
            branch,
        )
    ]


def nested_calls(depth: int, sites: int) -> list[Branch]:
    calls = [("call", PC + 64 * (n % sites), TARGET) for n in range(depth)]
    return [*calls, *(("return", TARGET + 8, pc + 1) for _, pc, _ in reversed(calls))]


def on_the_sibling(branch: Branch) -> Callable[[PredictorBench], object]:
    kind, pc, target = branch
    return lambda bench: bench.execute(1, BRANCH_KINDS.index(kind), pc, target, 0)


def spec_ctrl(value: int, thread: int = 0) -> Callable[[PredictorBench], None]:
    return lambda bench: bench.write_spec_ctrl(thread, value)


def ibpb(bench: PredictorBench) -> None:
    bench.write_pred_cmd(0, 1)


def in_user_mode(user: bool) -> Callable[[PredictorBench], None]:
    return lambda bench: bench.set_privilege(0, user)
