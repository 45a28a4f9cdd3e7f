"""m5ops, stats.txt, config.json and the instruction trace."""

import json
import re

import pytest
from support import executable, results_in, shell_job, simulate, wrongpath

BEGIN = "---------- Begin Simulation Statistics ----------"
END = "---------- End Simulation Statistics   ----------"


def dumps(folder):
    text = (folder / "stats.txt").read_text()
    assert re.fullmatch(f"(\n{BEGIN}\n(\\S+ +\\S+ +# .* \\(.*\\)\n)+\n{END}\n)+", text)
    rows = (re.findall(r"^(\S+) +(\S+) +#", dump, re.MULTILINE) for dump in text.split(BEGIN)[1:])
    return [{name: float(value) for name, value in dump} for dump in rows]


def test_stats_and_config_have_gem5s_names(tmp_path):
    run = simulate(tmp_path, shell_job("true"))
    (stats,) = dumps(tmp_path)
    assert stats["system.cpu.numCycles"] == run.outcome.region.cycles
    assert stats["simTicks"] == pytest.approx(run.outcome.region.cycles * 312.5)
    assert stats["system.cpu.ipc"] == pytest.approx(
        stats["simInsts"] / run.outcome.region.cycles, abs=1e-6
    )
    for name in [
        "commit.branchMispredicts",
        "commit.commitSquashedInsts",
        "branchPred.condIncorrect",
        "branchPred.BTBHitRatio",
        "branchPred.ras.correct",
        "branchPred.committed_0::CallDirect",
        "dcache.overallMisses::total",
        "icache.overallMissRate::total",
    ]:
        assert stats[f"system.cpu.{name}"] > 0

    (cpu,) = json.loads((tmp_path / "config.json").read_text())["system"]["cpu"]
    assert (cpu["dcache"]["path"], cpu["dcache"]["size"]) == ("system.cpu.dcache", 32768)


def test_the_guest_resets_and_dumps_statistics(tmp_path):
    script = (
        "m5 dumpstats; m5 resetstats; sleep 1; m5 dumpresetstats; m5 dumpstats 500000000; sleep 1"
    )
    simulate(tmp_path, shell_job(script), detailed=False)
    seconds = [dump["simSeconds"] for dump in dumps(tmp_path)]
    assert seconds == pytest.approx([0, 1, 0.5, 1], abs=0.01)


def test_the_m5_utility(tmp_path):
    (tmp_path / "script").write_text("echo from the host")
    script = """m5 sum 1 2 3 4 5 6; m5 readfile | sh; seq 30000 >n; m5 writefile n sub/numbers
        m5 switchcpu; m5 checkpoint; m5 fail 9; echo too late"""
    done = wrongpath(
        "run", "--timing", "fast", "--readfile", "script", "sh", "-c", script, cwd=tmp_path
    )
    assert (done.returncode, done.stdout) == (9, b"Sum is 21.\nfrom the host\n")
    output = tmp_path / "m5out"
    assert (output / "sub" / "numbers").read_text().split() == [str(n + 1) for n in range(30000)]
    assert dumps(output)[0]["system.cpu.commitStats0.numDetailedInsts"] > 0
    (checkpoint,) = output.glob("cpt.*/m5.cpt")
    assert wrongpath("run", "--restore", checkpoint, cwd=tmp_path).returncode == 9


def test_a_guest_writes_only_inside_the_output_folder(tmp_path):
    (tmp_path / "m5out").mkdir()
    (tmp_path / "m5out" / "link").symlink_to(tmp_path)
    names = [
        "../outside",
        f"{tmp_path}/outside",
        "link/outside",
        "a/../../outside",
        "stats.txt",
        ".",
    ]
    script = "".join(f"m5 writefile /init {name} && echo wrote {name}; " for name in names)
    done = wrongpath("run", "--timing", "fast", "sh", "-c", script, cwd=tmp_path)
    assert done.stdout == b""
    assert done.stderr.count(b"refused to let the guest write") == len(names)
    assert [path.name for path in tmp_path.iterdir()] == ["m5out"]


def test_the_trace_is_disassembled_with_symbols_and_changes_no_cycle(tmp_path):
    program = ["--mode", "5", "--pti", "on", executable("crossings")]
    wrongpath("run", *program, cwd=tmp_path)
    (untraced,) = results_in(tmp_path)["cells"]
    wrongpath("run", "--trace", "50k:400k", *program, cwd=tmp_path)
    assert results_in(tmp_path)["cells"][0]["cycles"] == untraced["cycles"]

    text = (tmp_path / "m5out" / "trace.txt").read_text()
    assert text.count("\n") == 400_000
    call = re.search(r"getppid\+0x5 \(program\): syscall\n(.*?)sysretq\n", text, re.DOTALL)[1]
    assert re.match(r"\d+: cpu0: 0xffffffff8\w+ @entry_SYSCALL_64\+0x0: swapgs\n", call)
    # DragonFly's order at entry and at exit.
    assert re.findall(r": (swapgs|mov cr3|mov ecx, 0x4[89]\n)", call) == [
        *("swapgs", "mov cr3", "mov ecx, 0x48\n", "mov ecx, 0x49\n"),
        *("mov ecx, 0x48\n", "mov cr3", "swapgs"),
    ]
