"""The m5ops for time and parameters, and the memory-mapped form of all of them."""

import io

import pytest
from bare import FINISH, loaded
from support import program_job, shell_job, simulate, skylake, wrongpath
from wrongpath._engine import Stop
from wrongpath.machine.checkpoint import load_checkpoint
from wrongpath.machine.streams import Streams

FORMS = pytest.mark.parametrize("form", [(), ("mapped",)], ids=["instruction", "mapped"])
TIMINGS = pytest.mark.parametrize("detailed", [False, True], ids=["fast", "detailed"])


@FORMS
@TIMINGS
def test_quiesce_sleeps_for_its_time_or_until_an_interrupt(tmp_path, form, detailed):
    run = simulate(tmp_path, program_job("m5_user", "quiesce", *form), detailed=detailed)
    in_ns, in_cycles, endless, long = (list(map(int, r.split())) for r in run.output.splitlines())
    assert in_ns == [pytest.approx(50_000, abs=1500), 50_000]
    assert in_cycles == [pytest.approx(20_000, abs=1500), 20_000]  # at 3.2 GHz
    assert long == pytest.approx([4_000_000] * 2, rel=0.04)  # from one timer tick to the next
    assert 0 < endless[1] <= endless[0] < 4_100_000


@FORMS
@TIMINGS
def test_each_call_gets_its_own_arguments_also_across_a_checkpoint(tmp_path, form, detailed):
    run = simulate(tmp_path, program_job("m5_user", "sums", *form), detailed=detailed)
    assert run.output == f"{sum(range(500)) + 5000}\n"
    (path,) = tmp_path.glob("cpt.*")
    checkpoint, output = load_checkpoint(path), io.BytesIO()
    outcome = checkpoint.restore(checkpoint.setup(), tmp_path, Streams(stdout=output)).run()
    assert output.getvalue().decode() == run.output
    assert outcome.region.cycles == run.outcome.region.cycles


def test_the_window_is_at_its_physical_address():
    text = "mov $0xffff2300, %ebx; mov $5, %edi; mov (%rbx), %rdx; xor %edi, %edi"
    machine = loaded(text, skylake())
    assert (machine.run(1000), machine.register(7)) == ((Stop.HYPERCALL, 0x23), 5)
    machine.answer(42)
    assert (machine.run(1000), machine.register(2)) == ((Stop.HYPERCALL, FINISH), 42)


def test_quiesce_with_nothing_to_wake_it_is_a_deadlock_and_wake_cpu_ends_it():
    machine = loaded("lap", skylake())
    machine.run(1000)
    machine.quiesce(2**50)
    assert machine.run(1000)[0] == Stop.DEADLOCK
    machine.wake(0)
    assert machine.run(1000) == (Stop.HYPERCALL, FINISH)


def test_the_utility_takes_gem5s_options(tmp_path):
    script = """for form in --inst --addr '--addr 0xffff0000' --addr=0xffff0000; do
        m5 $form sum 1 2; done; m5 initparam; echo; m5 --addr initparam dist-size; echo
        m5 --semi exit; echo $?; m5 --addr=0x1000 exit; echo $?"""
    options = ["--timing", "fast", "--init-param", "77"]
    done = wrongpath("run", *options, "sh", "-c", script, cwd=tmp_path)
    assert done.stdout == b"Sum is 3.\n" * 4 + b"77\n1\n2\n2\n"


def test_an_unknown_key_of_initparam_is_warned_of(tmp_path):
    run = simulate(tmp_path, shell_job("m5 initparam a-longer-key"), detailed=False)
    assert run.outcome.warnings == (
        "the guest asked initparam for 'a-longer-key', which is no key",
    )
