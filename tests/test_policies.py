"""Policies that users write: the interface, and what becomes of a faulty one."""

import pytest
from policy_kit import PC, TARGET, Core, cpp_policy, python_policy
from support import leaks_of, results_in, shell_job, simulate, wrongpath
from wrongpath.policies import PolicyError, find_policy


@pytest.mark.parametrize(
    "make",
    [
        lambda folder: python_policy(folder, "pass"),
        lambda folder: cpp_policy(folder, ""),
        lambda folder: python_policy(
            folder,
            """
            @on("direction", "btb", "indirect", "rsb", "history")
            def shape(self, query, key): key.index += 0
            @on("direction", "btb", "indirect", "rsb", "history")
            def train(self, query, entry): entry.word = 7
            @on("direction", "btb", "indirect", "rsb")
            def allow(self, query, entry): return True
            """,
        ),
    ],
    ids=["empty", "empty C++", "shape, train and allow"],
)
def test_a_policy_that_changes_nothing_matches_no_policy_in_every_counter(tmp_path, make):
    job = shell_job("echo | cat")
    plain = simulate(tmp_path, job, mode=5).outcome.region
    guarded = simulate(
        tmp_path, job, mode=5, policy=find_policy(str(make(tmp_path)))
    ).outcome.region
    assert (guarded.cycles, guarded.counters) == (plain.cycles, plain.counters)


def test_shaping_a_key_separates_branches_or_makes_them_alias(tmp_path):
    core = Core(
        python_policy(tmp_path, "def shape(self, query, key): key.index, key.tag = 0, query.thread")
    )
    core.run()
    assert core.run(pc=PC + 0x1234) == TARGET
    assert core.run(thread=1) is None


def test_hooks_hear_only_of_what_they_subscribe_to(tmp_path):
    body = (
        '@on("btb", "indirect", kinds="indirect_call")\ndef allow(self, query, entry): return False'
    )
    core = Core(python_policy(tmp_path, body))
    assert core.learns("indirect_call") is None
    assert core.learns("indirect_jump", PC + 64) == TARGET


def test_the_direction_predictor_and_an_empty_rsb_can_be_refused(tmp_path):
    body = """
        @on("direction")
        def allow(self, query, entry): return query.thread == 0
        def rsb_underflow(self, query): return query.thread == 0
    """
    core = Core(python_policy(tmp_path, body))
    assert core.learns("conditional", direct=TARGET) == TARGET
    assert core.learns("conditional", direct=TARGET, thread=1) == PC + 1
    assert (core.learns("return", PC + 64), core.learns("return", PC + 64, thread=1)) == (
        TARGET,
        None,
    )


def test_part_of_a_table_can_be_flushed_by_the_policys_own_word(tmp_path):
    body = """
        def train(self, query, entry): entry.word = query.pc & 64
        def privilege_changed(self, now): self.flush("btb", "indirect", where=lambda e: e.word)
    """
    core = Core(python_policy(tmp_path, body))
    core.run(), core.run(pc=PC + 64)
    core.bench.set_privilege(0, False)
    assert (core.run(), core.run(pc=PC + 64)) == (TARGET, None)


def test_an_argument_that_a_policy_keeps_does_not_change_under_it(tmp_path):
    body = """
        first = None
        def train(self, query, entry):
            self.first = self.first or query
            entry.target = self.first.pc
    """
    core = Core(python_policy(tmp_path, body))
    core.run()
    assert core.learns(pc=PC + 64) == PC


@pytest.mark.parametrize(("replaces", "predicted"), [(False, None), (True, TARGET)])
def test_a_policy_adds_to_ibrs_unless_it_replaces_it(tmp_path, replaces, predicted):
    core = Core(python_policy(tmp_path, f"replaces = {replaces}"))
    core.bench.write_spec_ctrl(0, 1)
    assert core.learns() == predicted


def test_a_policy_defines_a_bit_announces_it_charges_and_counts(tmp_path):
    body = """
        spec_ctrl_bits = 1 << 20
        cpuid = [(7, 2, "edx", 20)]
        cmdline = "spec_ctrl_set=0x100000"
        cost = 0
        def privilege_changed(self, now):
            if now.spec_ctrl >> 20 and not now.user:
                self.count("entries")
                self.charge(self.cost)
    """
    path = python_policy(tmp_path, body)
    job = shell_job("leaf7", "leaf7")
    free, dear = (
        simulate(tmp_path, job, policy=find_policy(f"{path}:cost={cost}")) for cost in (0, 1000)
    )
    assert free.output == "2 100000\n"
    assert simulate(tmp_path, job, detailed=False).output == "0 0\n"
    assert dear.count("counts::entries") == dear.count("kernelEntries") > 20
    assert dear.outcome.region.cycles - free.outcome.region.cycles == pytest.approx(
        1000 * dear.count("kernelEntries"), rel=0.15
    )


@pytest.mark.parametrize(
    ("body", "line", "problem"),
    [
        ("x = 1\ndef allow(self, q, e:", 4, "SyntaxError"),
        ("import no_such_module", 3, "ModuleNotFoundError"),
        ("def __init__(self):\n    raise SystemExit(0)", 4, "SystemExit"),
        ("def allow(self, q, e):\n    x = 1\n    return 1 // 0", 5, "ZeroDivisionError"),
        ("def allow(self, q, e): pass", 3, "allow() returned None; it must return True or False"),
        ("def train(self, q, e): return 'yes'", 3, "train() returned 'yes'"),
        ("def shape(self, q, k): return 5", 3, "it must return nothing"),
        ("def train(self, q): pass", 3, "TypeError"),
        (
            "def train(self, q, e):\n    e.word = -1",
            4,
            "word must be a whole number from 0 to 2**32 - 1",
        ),
        ("def train(self, q, e):\n    e.target = None", 4, "target must be a whole number"),
        ("def train(self, q, e):\n    e.colour = 1", 4, "AttributeError"),
        ("def train(self, q, e):\n    self.charge(-5)", 4, "a charge must be"),
        ("def train(self, q, e):\n    self.flush('tlb')", 4, "unknown structure 'tlb'"),
        ("def train(self, q, e):\n    self.flush('rsb', thread=9)", 4, "no such thread"),
        ("def train(self, q, e):\n    self.count('a b')", 4, "a statistic's name"),
        ("def train(self, q, e):\n    self.train(q, e)", 4, "RecursionError"),
        ("@on('btb', kinds='leap')\ndef train(self, q, e): pass", 3, "unknown kind of branch"),
        ("def privilege_change(self, now): pass", 3, "the hook is privilege_changed()"),
        ("cpuid = [(7, 0, 'rax', 1)]", 3, "cpuid must be"),
        ("def storage_bits(self): return 'many'", 3, "not a count"),
    ],
)
def test_a_fault_in_python_names_its_line(tmp_path, body, line, problem):
    path = python_policy(tmp_path, body)
    with pytest.raises(PolicyError) as raised:
        Core(path).learns()
    assert str(raised.value).startswith(f"{path}:{line}: ")
    assert problem in str(raised.value)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("bool allow(const Query&, Entry&) override { return maybe; }", "maybe"),
        (
            "bool allow(const Query&, Entry& e) override { return *(volatile int*)(u64)e.word; }",
            "allow() crashed: Segmentation fault",
        ),
        (
            "bool train(const Query&, Entry&) override { core.charge(~0UL); return true; }",
            "train() threw: a charge must be",
        ),
    ],
    ids=["compile", "crash", "throw"],
)
def test_a_fault_in_cpp_fails_its_cell_with_its_line_and_gives_no_verdict(tmp_path, body, problem):
    path = cpp_policy(tmp_path, body)
    (leak,) = leaks_of(tmp_path, ["same-process"], policy=path)
    assert (leak.status, leak.verdict, leak.bytes_recovered) == ("failed", "inconclusive", 0)
    assert leak.message.startswith(f"{path}:4: ")
    assert problem in leak.message


def test_a_policy_that_raises_late_loses_only_its_own_cells(tmp_path):
    body = (
        "calls = 0\ndef allow(self, query, entry):\n    self.calls += 1\n    assert "
        "self.calls < 400\n    return True"
    )
    python_policy(tmp_path, body)
    plan = ["--workloads", "none", "--attacks", "same-process", "--modes", "0"]
    done = wrongpath("matrix", *plan, "--policy", "builtin", "--policy", "mine.py", cwd=tmp_path)
    assert (done.returncode, b"Traceback" in done.stderr) == (1, False)
    assert b"mine.py:6: AssertionError" in done.stdout
    found = [(leak["policy"], leak["verdict"]) for leak in results_in(tmp_path)["leaks"]]
    assert found == [("builtin", "leaks"), ("mine", "inconclusive")]


def test_a_checkpoint_neither_holds_a_policy_nor_goes_on_without_it(tmp_path):
    start = [
        "run",
        "--policy",
        "epoch-ibpb",
        "--checkpoint-at",
        "1000",
        "--",
        "busybox",
        "echo",
        "hello",
    ]
    assert wrongpath(*start, cwd=tmp_path).returncode == 0
    (saved,) = tmp_path.glob("m5out/cpt.*")
    refused = wrongpath("run", "--restore", saved, cwd=tmp_path)
    assert (refused.returncode, b"give a --policy" in refused.stderr) == (2, True)
    again = wrongpath("run", "--restore", saved, "--policy", "epoch-ibpb", cwd=tmp_path)
    assert (again.stdout, b"start cold" in again.stderr) == (b"hello\n", True)
