"""AVX and its companions, beyond what one instruction does: test_instructions.py has that."""

import hashlib
import subprocess
from pathlib import Path

import pytest
from bare import DATA, ENABLE_AVX, PAGE, laps, loaded, run_laps
from support import (
    booted,
    executable,
    finish,
    program_job,
    results_in,
    shell_job,
    simulate,
    skylake,
    wrongpath,
)
from wrongpath.errors import RequestError
from wrongpath.machine.checkpoint import load_checkpoint, save_checkpoint
from wrongpath.machine.streams import Streams
from wrongpath.parameters import load_profile

RAX = 0


@pytest.mark.parametrize("detailed", [False, True])
@pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="the host has no AVX2")
def test_a_build_for_haswell_prints_what_it_does_on_the_host(tmp_path, detailed):
    expected = subprocess.check_output([executable("vector_kernels")], text=True)
    job = shell_job("vector_kernels & vector_kernels >other; wait; cat other", "vector_kernels")
    assert simulate(tmp_path, job, detailed=detailed).output == 2 * expected


def test_the_upper_lanes_survive_a_checkpoint(tmp_path):
    whole = simulate(tmp_path, program_job("vector_kernels"), detailed=False)
    simulation = booted(tmp_path, program_job("vector_kernels"), detailed=False)
    while (
        simulation.machine.save(timing=False, memory=False)["cpu0.ymm_upper"] == bytes(256)
        or simulation.state.executed < whole.outcome.region.instructions // 2
    ):
        assert not simulation.program_is_over
        simulation.run_to(simulation.state.executed + 20_000)
    checkpoint = load_checkpoint(save_checkpoint(simulation))
    streams = Streams(stdout=simulation.streams.stdout)
    assert finish(checkpoint.restore(checkpoint.setup(), tmp_path, streams)).output == whole.output


@pytest.mark.parametrize(
    ("cpu", "has", "lacks"),
    [
        ("haswell", "avx2 fma f16c aes pclmulqdq rdrand xsaveopt", "adx rdseed xsavec sha_ni"),
        ("skylake", "avx2 adx rdseed xsavec xsaves xgetbv1", "sha_ni vaes"),
        ("zen2", "avx2 sha_ni xsavec", "vaes"),
        ("icelake", "avx2 sha_ni vaes vpclmulqdq", "avx512f"),
    ],
)
def test_linux_sees_the_extensions_of_the_real_part(tmp_path, cpu, has, lacks):
    run = simulate(tmp_path, shell_job("dmesg"), load_profile(cpu), detailed=False)
    flags = set(run.outcome.facts["flags"].split())
    assert (set(has.split()) - flags, set(lacks.split()) & flags) == (set(), set())
    assert "Call Trace" not in run.output
    assert "unchecked MSR" not in run.output


def test_an_extension_needs_those_that_it_builds_on():
    with pytest.raises(RequestError, match="cannot have avx2 without avx"):
        skylake(identity__extensions=["xsave", "avx2"])


@pytest.mark.parametrize("name", ["sha1", "sha256"])
def test_sha_gives_the_known_digest_whether_the_host_has_it_or_not(tmp_path, name):
    """OpenSSL uses the instructions where CPUID has them, and so needs far fewer."""
    data = bytes(range(256)) * 4096
    (tmp_path / "data").write_bytes(data)
    counts = []
    for cpu in ("zen2", "excavator"):
        words = ["--cpu", cpu, "--timing", "fast", "--copy", "data", "--", "openssl", name, "data"]
        done = wrongpath("run", *words, cwd=tmp_path)
        assert done.stdout.split()[-1].decode() == hashlib.new(name, data).hexdigest()
        counts.append(results_in(tmp_path)["cells"][0]["instructions"])
    assert counts[0] + 4 * len(data) < counts[1]


@pytest.mark.parametrize(
    ("cpu", "instruction", "latency"),
    [
        ("haswell", "vfmadd231pd %ymm1, %ymm2, %ymm0", 5),
        ("skylake", "vfmadd231pd %ymm1, %ymm2, %ymm0", 4),
        ("skylake", "vpaddd %ymm0, %ymm2, %ymm0", 1),
        ("skylake", "vpermq $1, %ymm0, %ymm0", 3),
        ("skylake", "aesenc %xmm1, %xmm0", 4),
        ("haswell", "aesenc %xmm1, %xmm0", 7),
        ("zen3", "vaddpd %ymm1, %ymm0, %ymm0", 3),
        # It does not wait for its destination.
        ("skylake", "vmulpd %ymm1, %ymm2, %ymm0", 0.5),
    ],
)
def test_a_chain_takes_the_published_latency(cpu, instruction, latency):
    loop = f"mov $100, %ecx; 1: .rept 50; {instruction}; .endr; dec %ecx; jnz 1b"
    cycles = laps(f"{ENABLE_AVX}; lap; {loop}; lap; {loop}; lap", load_profile(cpu))[-1]
    assert cycles / 5000 == pytest.approx(latency, rel=0.15)


@pytest.mark.parametrize(
    "access",
    [
        "vmovdqu (%rbx), %ymm1",
        "vpgatherdd %ymm2, (%rbx,%ymm0), %ymm1",
        "vpmaskmovd (%rbx), %ymm2, %ymm1",
    ],
)
def test_a_wrong_path_fills_the_cache_and_leaves_the_registers(access):
    def reload_after(transient):
        machine = loaded(
            f"""{ENABLE_AVX}; mov ${DATA + 8 * PAGE}, %ebx; movb $1, 64 * 20(%rbx)
            vpcmpeqb %ymm2, %ymm2, %ymm2; mfence; call 1f
            {transient}; vpcmpeqb %ymm3, %ymm3, %ymm3; vmovdqu %ymm3, 64 * 20(%rbx); vzeroupper
            2: lfence; jmp 2b
            1: lea 3f(%rip), %rax; mov {DATA + 20 * PAGE}, %rcx; add %rcx, %rax
            mov %rax, (%rsp); ret
            3: mfence; lap; mov (%rbx), %eax; lfence; lap
            vpmovmskb %ymm2, %eax; vpmovmskb %ymm3, %ecx; sub %rcx, %rax
            add 64 * 20 + 24(%rbx), %rax""",
            skylake(),
        )
        (cycles,) = run_laps(machine)
        assert machine.register(RAX) == 0xFFFF_FFFF
        return cycles

    assert reload_after(access) + 100 < reload_after("nop")


def test_random_numbers_follow_from_the_seed():
    def drawn(seed):
        machine = loaded("rdseed %rax; rdrand %rbx", skylake(), seed=seed)
        run_laps(machine)
        return machine.register(RAX), machine.register(3)

    assert drawn(1) == drawn(1)
    assert len({*drawn(1), *drawn(2)}) == 4
