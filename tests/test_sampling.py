"""SimPoint's files, its clustering, and sampled runs."""

import gzip
import random
import re
import subprocess
import time

import numpy as np
import pytest
from distributed import LocalCluster
from support import PROGRAMS, WRONGPATH, executable, results_in, wrongpath
from wrongpath.cli.run import host_job
from wrongpath.errors import RequestError
from wrongpath.machine.meter import Reading
from wrongpath.machine.power_on import booted
from wrongpath.machine.setup import Setup
from wrongpath.parameters import load_profile
from wrongpath.sampling import profile
from wrongpath.sampling.clustering import Projector, cluster
from wrongpath.sampling.journal import Measurement, Sample, kept_or_measured
from wrongpath.sampling.simpoint_files import Point, read_points, read_vectors


def phases(kinds):
    """A noisy interval for each of `kinds`, which have no block in common."""
    rng = random.Random(1)
    return "".join(
        "T" + "".join(f":{20 * kind + n}:{1000 + rng.randrange(200)} " for n in range(1, 21)) + "\n"
        for kind in kinds
    )


@pytest.mark.parametrize("times", [1, 25])
def test_the_command_finds_planted_phases_and_their_weights(tmp_path, times):
    kinds = ([0] * 50 + [1] * 30 + [2] * 20) * times
    random.Random(2).shuffle(kinds)
    (tmp_path / "run.bb").write_text(phases(kinds))
    assert wrongpath("simpoint", "run.bb", "-d", "out", cwd=tmp_path).returncode == 0
    points = read_points(tmp_path / "out" / "run.simpts")
    assert {kinds[point.interval]: point.weight for point in points} == {0: 0.5, 1: 0.3, 2: 0.2}


@pytest.mark.parametrize("text", ["T:1:5\n", "T:1:5 :2:5\n" * 9 + "T:1:50 :2:50\n"])
def test_intervals_that_are_all_alike_make_one_cluster(tmp_path, text):
    (tmp_path / "run.bb").write_text(text)
    projected = np.array(list(map(Projector(), read_vectors(tmp_path / "run.bb"))))
    assert [point.weight for point in cluster(projected).points] == [1]


@pytest.mark.parametrize(
    "content",
    [
        b"T:1:10 :7:2 \nT:3:4 \n",
        b"\xef\xbb\xbfT:1:10\t:7:2\r\n\r\n# a comment\r\nT :3:4",
        gzip.compress(b"T:1:10   :7:2   \nT:3:4\n\n# Total intervals: 2\n", mtime=0),
        "T:1:10 :7:2\nT:3:4\n".encode("utf-16"),
    ],
    ids=["SimPoint", "Windows", "gzip", "UTF-16"],
)
def test_vectors_are_read_however_they_were_saved_and_written_as_simpoint_does(tmp_path, content):
    (tmp_path / "run.bb").write_bytes(content)
    lines = [vector.line() for vector in read_vectors(tmp_path / "run.bb")]
    assert lines == ["T:1:10 :7:2 \n", "T:3:4 \n"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"T:1:2\nT:1:x\n", "line 2: expected T"),
        (b"T:0:2\n", "line 1: blocks must be numbered from 1"),
        (b"T:99999999999:2\n", "line 1: blocks must be numbered from 1"),
        (b"T:1:0\n", "line 1: the interval has no instructions"),
        (b"\n", "has no intervals"),
        (gzip.compress(b"T:1:2\n" * 99, mtime=0)[:-9], "ended before"),
    ],
)
def test_bad_vectors_are_refused_with_the_line(tmp_path, content, expected):
    (tmp_path / "run.bb").write_bytes(content)
    with pytest.raises(RequestError, match=f"run.bb.*{expected}"):
        list(read_vectors(tmp_path / "run.bb"))


def test_points_and_weights_are_joined_on_the_cluster(tmp_path):
    (tmp_path / "x.simpoints").write_text("17 0\n3 2\n")
    (tmp_path / "x.weights").write_text("2.5e-01 2\n0.75 0\n")
    assert read_points(tmp_path / "x.simpoints") == [Point(17, 0, 0.75), Point(3, 2, 0.25)]
    (tmp_path / "x.weights").write_text("1 0\n")
    with pytest.raises(RequestError, match="cluster 2 is in only one"):
        read_points(tmp_path / "x.simpoints")


@pytest.mark.parametrize("stem", ["x.1.simpoints", "x.1.simpts", "simpoints"])
def test_the_largest_clusters_have_weights_of_their_own(tmp_path, stem):
    """As SimPoint's -coveragePct 0.9 names them, beside the files for all clusters."""
    weights = re.sub("simp.*", "weights", stem)
    (tmp_path / weights).write_text("0.7 0\n0.05 1\n0.25 2\n")
    (points := tmp_path / f"{stem}.lpt0.9").write_text("17 0\n3 2\n")
    for share in (0.7, 0.75):  # as they were, and scaled up
        (tmp_path / f"{weights}.lpt0.9").write_text(f"{share} 0\n0.25 2\n")
        assert read_points(points) == [Point(17, 0, share), Point(3, 2, 0.25)]
    (tmp_path / f"{weights}.lpt0.9").write_text("0.5 0\n0.25 2\n")
    with pytest.raises(RequestError, match=r"add up to 0\.75, not 0\.9 to 1"):
        read_points(points)


def test_a_sampled_matrix_is_close_to_the_full_one_and_says_that_it_is_sampled(tmp_path):
    (tmp_path / "phases").mkdir()
    (tmp_path / "phases" / "manifest.toml").write_text(f'sources = ["{PROGRAMS / "phases.c"}"]')
    plan = ["matrix", "--workloads", "./phases", "--attacks", "none", "--modes", "0,2,4"]
    plan += ["--seeds", "2"]  # each has only twelve samples
    wrongpath(*plan, cwd=tmp_path)
    full = results_in(tmp_path)["cells"]
    done = wrongpath(*plan, "--sample", "simpoint", "--interval", "100k", cwd=tmp_path)
    assert b"~ is sampled" in done.stdout
    sampled = results_in(tmp_path)["cells"]
    for mode in (0, 2, 4):
        ours, exact = (sum(c["cycles"] for c in cs if c["mode"] == mode) for cs in (sampled, full))
        assert ours == pytest.approx(exact, rel=0.03)
    for exact, estimate in zip(full, sampled, strict=True):
        stated = estimate["sampled"]["cycles_error_percent"] / 100
        assert estimate["cycles"] == pytest.approx(exact["cycles"], rel=stated)
        assert estimate["msr_writes"] == pytest.approx(exact["msr_writes"], rel=0.1)
        assert (estimate["timing"], exact["sampled"]) == ("sampled", None)
        assert estimate["sampled"]["detailed_instructions"] < exact["instructions"] / 3
    assert all(cell["loss_percent"] > 50 for cell in full if cell["mode"])


def test_a_sampled_run_prints_once_and_can_take_another_tools_points(tmp_path):
    sampled = ["run", "--sample", "simpoint", "--interval", "1M", "--max-k", "4"]
    done = wrongpath(*sampled, executable("phases"), cwd=tmp_path, stdin=b"A")
    assert (done.returncode, done.stdout) == (0, b"read 65\n")
    assert b"sampled" in done.stderr
    own = (tmp_path / "m5out" / "simpoint.simpts").read_text()
    wrongpath("simpoint", "m5out/simpoint.bb.gz", "--max-k", "4", "-d", ".", cwd=tmp_path)
    assert (tmp_path / "simpoint.simpts").read_text() == own

    (tmp_path / "x.simpts").write_text("1 0\n")  # within the first phase
    (tmp_path / "x.weights").write_text("1 0\n")
    wrongpath(*sampled, "--simpoints", "x.simpts", executable("phases"), cwd=tmp_path, stdin=b"A")
    (cell,) = results_in(tmp_path)["cells"]
    assert cell["cycles"] == pytest.approx(cell["user_instructions"], rel=0.02)  # 3 in 3 cycles
    assert cell["sampled"]["cycles_error_percent"] is None


def test_glimpses_give_nearly_the_vectors_that_counting_every_block_does(tmp_path, monkeypatch):
    job = host_job([str(executable("phases"))], [], [], [])

    def profiled(name):
        simulation = booted(Setup(load_profile("skylake"), job, detailed=False), tmp_path / name)
        intervals, _ = profile.profile(simulation, 1_000_000)
        vectors = read_vectors(tmp_path / name / profile.VECTORS)
        return intervals, [np.sort(vector.counts)[::-1] for vector in vectors]

    monkeypatch.setattr(profile, "COUNTED_IN_FULL", 10**9)
    exact, counted = profiled("exact")
    monkeypatch.setattr(profile, "COUNTED_IN_FULL", 0)
    rough, glimpsed = profiled("rough")
    known, glimpsed_too = np.array(exact.activity), np.array(rough.activity)
    assert (glimpsed_too[:, :-1] == known[:, :-1]).all()
    assert glimpsed_too[:, -1].sum() == pytest.approx(6 * 400_000, rel=0.05)  # indirect jumps
    assert sum(map(len, glimpsed)) < sum(map(len, counted))
    assert list(map(sum, glimpsed)) == pytest.approx(list(map(sum, counted)), rel=0.01)
    assert np.median([abs(a[0] / b[0] - 1) for a, b in zip(glimpsed, counted, strict=True)]) < 0.05


SHORT = ["--workloads", "syscall:3000", "--attacks", "none", "--modes", "0,2"]
SHORT += ["--sample", "simpoint", "--interval", "20k", "--max-k", "3"]


def figures(folder):
    cells = results_in(folder)["cells"]
    assert {(cell["timing"], cell["status"]) for cell in cells} == {("sampled", "ok")}
    return [(cell["cycles"], cell["loss_percent"], cell["sampled"]) for cell in cells]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    wrongpath("matrix", *SHORT, cwd=folder)
    return figures(folder)


def test_a_sampled_matrix_that_was_killed_goes_on_to_the_same_figures(tmp_path, undisturbed):
    with subprocess.Popen([WRONGPATH, "matrix", *SHORT, "--jobs", "1"], cwd=tmp_path) as process:
        while not list(tmp_path.glob("m5out/cells/*/samples-*/[0-9]*.json")):
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    assert b"are taken from" not in wrongpath("matrix", *SHORT, cwd=tmp_path).stderr
    assert figures(tmp_path) == undisturbed
    assert not list(tmp_path.glob("m5out/cells/*/samples-*"))
    assert b"1 of 1 simulations are taken" in wrongpath("matrix", *SHORT, cwd=tmp_path).stderr
    assert figures(tmp_path) == undisturbed


def test_an_interval_is_timed_again_only_if_its_record_is_damaged(tmp_path):
    first, second = (
        Sample(by_mode={0: Measurement(region=Reading(n), detailed_instructions=n)}) for n in (1, 2)
    )
    path = tmp_path / "samples" / "7.json"
    assert kept_or_measured(path, lambda: first) == first
    assert kept_or_measured(path, lambda: second) == first
    path.write_text("{")
    assert kept_or_measured(path, lambda: second) == second


def test_a_sampled_sweep_on_a_cluster_gives_the_local_figures(tmp_path, undisturbed):
    with LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as workers:
        remote = ["--scheduler", workers.scheduler_address]
        wrongpath("sweep", "--vary", "core.rob_entries=224,16", *SHORT, *remote, cwd=tmp_path)
    swept = figures(tmp_path)
    assert swept[:2] == undisturbed
    assert swept[2][0] > swept[0][0]
    assert len(list(tmp_path.glob("m5out/cells/*/simpoint.simpts"))) == 2


def test_sampling_refuses_several_cpus_and_says_why(tmp_path):
    done = wrongpath("run", "--sample", "simpoint", "--cores", "2", "true", cwd=tmp_path)
    assert done.returncode == 2
    assert b"not the same work in every mode" in done.stderr
