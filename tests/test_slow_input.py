"""The figures do not depend on how fast the input comes."""

import io
import os

import pytest
from support import program_job, shell_job, skylake
from wrongpath.machine import steady_input
from wrongpath.machine.checkpoint import load_checkpoint, save_checkpoint
from wrongpath.machine.m5ops import LATE_INPUT
from wrongpath.machine.power_on import booted
from wrongpath.machine.setup import Setup
from wrongpath.machine.streams import HostInput, Streams
from wrongpath.sampling.options import Sampling
from wrongpath.sampling.sampler import sample

LINES = [b"%d\n" % n for n in range(2000)]
FIRST, SECOND = b"".join(LINES[:1000]), b"".join(LINES[1000:])


class Sender(io.BytesIO):
    """Collects the output, and sends each piece when its cue has been printed. b"" closes."""

    def __init__(self, *cues_and_pieces):
        self.reading, self._writing = os.pipe()
        self._left = list(cues_and_pieces)
        self.write(b"")

    def write(self, data):
        super().write(data)
        while self._left and self._left[0][0] in self.getvalue():
            piece = self._left.pop(0)[1]
            os.write(self._writing, piece) if piece else os.close(self._writing)
        return len(data)

    def streams(self):
        return Streams(HostInput(self.reading), self, self)


def prompt(text):
    return Sender((b"", text), (b"", b""))


def figures(outcome):
    return outcome.region.cycles, outcome.region.counters


def run(folder, job, sender, **setup):
    return booted(Setup(skylake(), job, **setup), folder, sender.streams()).run()


@pytest.mark.parametrize(
    ("script", "cue"),
    [
        ("echo ready; wc -l", b"ready"),
        ("echo ready; cat", b"999\n"),
        ("echo ready; read a; echo got $a; sort -r", b"got 0"),
    ],
)
@pytest.mark.parametrize("cores", [1, 2])
def test_input_that_waits_for_the_output_gives_the_same_figures(tmp_path, script, cue, cores):
    job, quick = shell_job(script), prompt(FIRST + SECOND)
    slow = Sender((b"ready", FIRST), (cue, SECOND), (cue, b""))
    expected, outcome = (run(tmp_path, job, each, cores=cores) for each in (quick, slow))
    assert slow.getvalue() == quick.getvalue()
    assert figures(outcome) == figures(expected)
    assert outcome.warnings == ()


def test_input_that_is_never_read_changes_nothing(tmp_path):
    job = shell_job("seq 100 | md5sum; sleep 1")
    silent, full, empty = (
        run(tmp_path, job, s) for s in (Sender(), prompt(FIRST), Sender((b"", b"")))
    )
    assert figures(silent) == figures(full) == figures(empty)
    assert silent.warnings == ()


def test_a_dialogue_that_ends_before_its_input_does_is_warned_of(tmp_path):
    job = shell_job("read a; echo got $a; read b; echo got $b")
    sender = Sender((b"", b"one\n"), (b"got one", b"two\n"))
    outcome = run(tmp_path, job, sender)
    assert sender.getvalue() == b"got one\ngot two\n"
    assert outcome.warnings == (LATE_INPUT,)
    expected = run(tmp_path, job, prompt(b"one\ntwo\n"))
    assert outcome.region.cycles == pytest.approx(expected.region.cycles, rel=0.05)


def test_output_that_depends_on_the_pieces_is_that_of_the_measured_run(tmp_path):
    job = shell_job("dd count=1 2>/dev/null; echo rest; cat")
    sender = Sender((b"", b"one\n"), (b"rest", b"two\n"), (b"rest", b""))
    assert run(tmp_path, job, sender).warnings == (LATE_INPUT,)
    assert sender.getvalue() == b"one\nrest\ntwo\n"


def test_a_fork_that_has_shown_too_much_does_not_cut_the_input_off(tmp_path, monkeypatch):
    monkeypatch.setattr(steady_input, "MOST_SHOWN", 3)
    sender = Sender((b"", b"one\n"), (b"one", b"two\n"), (b"two", b""))
    outcome = run(tmp_path, shell_job("cat"), sender, detailed=False)
    assert sender.getvalue() == b"one\ntwo\n"
    assert outcome.region.cycles < 10**9


@pytest.mark.parametrize("way", ["poll", "select", "epoll", "splice", "ioctl"])
@pytest.mark.parametrize("cores", [1, 4])
def test_a_program_that_asks_without_waiting_finds_its_input(tmp_path, way, cores):
    sender = prompt(b"x")
    run(tmp_path, program_job("ask_for_input", way), sender, cores=cores, detailed=False)
    assert sender.getvalue() == b"1\n"


def test_a_restored_run_skips_input_that_comes_late(tmp_path):
    job, whole = shell_job("head -c1 >/dev/null; sleep 1; echo ready; wc -c"), prompt(FIRST)
    simulation = booted(Setup(skylake(), job, detailed=False), tmp_path, whole.streams())
    while not simulation.state.input_read:
        assert not simulation.program_is_over
        simulation.advance()
    checkpoint = load_checkpoint(save_checkpoint(simulation))
    expected = simulation.run()

    late = Sender((b"ready", FIRST), (b"ready", b""))
    outcome = checkpoint.restore(checkpoint.setup(), tmp_path, late.streams()).run()
    assert late.getvalue() == whole.getvalue()
    assert outcome.region.cycles == expected.region.cycles


def test_sampling_gives_the_same_estimate(tmp_path):
    setup = Setup(skylake(), shell_job("echo ready; sort -r | md5sum"))
    quick, slow = prompt(FIRST), Sender((b"ready", FIRST), (b"ready", b""))
    results = [
        sample(setup, [0], Sampling(100_000), tmp_path, 1, each.streams())[0]
        for each in (quick, slow)
    ]
    assert slow.getvalue() == quick.getvalue()
    assert figures(results[0].outcome) == figures(results[1].outcome)
