"""Whatever a policy sets either works or is refused."""

import pytest
from policy_kit import PC, TARGET, Core, cpp_policy, python_policy
from support import booted, shell_job, simulate, write
from wrongpath.errors import RequestError
from wrongpath.policies import PolicyError, find_policy

BRANCH = {"kind": "conditional", "direct": TARGET}
HOOK = "def allow(self, query, entry): return True\n"
CC_HOOK = "bool allow(const Query&, Entry&) override { return true; } "


def exercised(policy):
    core = Core(policy)
    core.learns()
    core.learns(**BRANCH, pc=PC + 64)
    core.run("call", PC + 128, direct=TARGET)
    core.run("return", TARGET + 8, PC + 129)
    core.bench.set_privilege(0, True)
    return core


def refusal(policy):
    with pytest.raises(PolicyError) as raised:
        exercised(policy)
    return str(raised.value)


def direction_tags(folder, check):
    body = f"""
        @on("direction")
        def train(self, query, entry): entry.word = 1 + query.thread
        @on("direction")
        def allow(self, query, entry): return {check}
    """
    return python_policy(folder, body)


@pytest.mark.parametrize(
    "check",
    [
        "entry.word == 1 + query.thread",
        "(entry.thread, entry.address_space, entry.user) == (query.thread, 7, True)",
    ],
)
def test_the_direction_predictor_keeps_the_word_and_the_trainer(tmp_path, check):
    core = Core(direction_tags(tmp_path, check))
    for thread in (0, 1):
        core.bench.set_address_space(thread, 7)
        core.bench.set_privilege(thread, True)
    assert core.learns(**BRANCH) == TARGET
    assert core.run(**BRANCH, thread=1) == PC + 1
    assert core.learns(**BRANCH, thread=1) == TARGET


def test_a_pattern_is_learnt_through_the_words_of_the_tagged_tables(tmp_path):
    core = Core(direction_tags(tmp_path, "entry.word == 1"))
    wrong = []
    for target in [TARGET, TARGET, PC + 1] * 200:
        wrong.append(core.run(**BRANCH, target=target) != target)
        core.run("jump", target + 0x48, PC - 8, PC - 8)  # the history holds only taken branches
    assert not any(wrong[-60:])


def test_a_counter_that_gets_another_word_forgets_what_it_had_learnt(tmp_path):
    core = Core(direction_tags(tmp_path, "True"))
    core.learns(**BRANCH)
    core.run(**BRANCH, target=PC + 1, thread=1)
    assert core.run(**BRANCH, thread=1) == PC + 1


def test_one_word_in_every_counter_costs_nothing(tmp_path):
    job = shell_job("true")
    policy = find_policy(str(direction_tags(tmp_path, "entry.word == 1")))
    plain, tagged = (simulate(tmp_path, job, policy=each) for each in (None, policy))
    assert tagged.outcome.region.cycles == plain.outcome.region.cycles


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("def allow(self, q, e): e.word += 1; return True", "allow() changed entry.word"),
        ('@on("direction")\ndef train(self, q, e): e.target = 2', "0 or 1 of a direction"),
        ('@on("direction")\ndef allow(self, q, e): e.target = 2; return True', "the 0 or 1"),
        ('@on("direction")\ndef shape(self, q, k): k.tag = 1', "takes only key.index"),
        ('@on("history")\ndef shape(self, q, k): k.tag = 1', "takes only key.index"),
        ('@on("btb", "rsb")\ndef shape(self, q, k): k.tag ^= 1', "a stack and has none"),
        ('@on("btb", "history")\n' + HOOK, "never be called for 'history'"),
        ('@on("rsb", kinds="call")\n' + HOOK, "returns that the RSB predicts"),
        ('@on("rsb", kinds="return")\ndef train(self, q, e): pass', "calls that train the RSB"),
        ('@on("direction", kinds=INDIRECT)\n' + HOOK, "would never be called"),
        ('@on("btb", kinds=[])\n' + HOOK, "would never be called"),
        (
            "def privilege_changed(s, n): s.flush('btb', where=lambda e: setattr(e, 'word', 1))",
            "cannot change them",
        ),
        ("def mispredicted(self, query): self.count('mispredicted')\n" + HOOK, "no such hook"),
        ("def lookup(self, query): return False\n" + HOOK, "nothing calls lookup()"),
        ("def on_squash(self): pass\n" + HOOK, "nothing calls on_squash()"),
        ("def tick(self): self.charge(1)\n" + HOOK, "nothing calls tick()"),
        ("def predict(self, pc): return None", "nothing calls predict()"),
        ("def alow(self, a, b): return False\n" + HOOK, "the hook is allow()"),
        ("def storage_bit(self): return 5\n" + HOOK, "the hook is storage_bits()"),
        ("def _init_(self): pass\n" + HOOK, "the hook is __init__()"),
        ("replace = True", "the attribute is replaces"),
        ("cmd_line = 'ibrs_once'", "the attribute is cmdline"),
        ("cpuid = [(7, 0, 'edx', -1)]", "cpuid must be"),
        ("random = True", "self.random is the engine's"),
        ("def __init__(self): self.replaces = True", "only as an attribute of the class"),
        ("def train(self, q, e): self.allow = None", "cannot be replaced"),
    ],
)
def test_what_would_do_nothing_in_python_is_refused_at_its_line(tmp_path, body, problem):
    path = python_policy(tmp_path, body)
    said = refusal(path)
    assert said.startswith(f"{path}:3: ")
    assert problem in said


@pytest.mark.parametrize(
    ("end", "problem"),
    [
        (HOOK, "4: allow is outside the class"),
        ("replaces = True", "4: replaces is outside the class"),
        (f"    {HOOK}    @on('rsb')\n    {HOOK}", "6: allow() is defined twice"),
    ],
)
def test_a_hook_where_the_engine_would_not_find_it_is_refused(tmp_path, end, problem):
    path = python_policy(tmp_path, "pass")
    path.write_text(path.read_text() + end)
    assert problem in refusal(path)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("", "nothing reads the option bits"),
        ("mask = (1 << bits) - 1\ndef train(self, q, e): e.word = self.mask", "before the option"),
        (
            "def __init__(self): self.bits = 8\ndef train(self, q, e): e.word = self.bits",
            "overwrites the option bits",
        ),
    ],
)
def test_an_option_that_would_not_arrive_is_refused(tmp_path, body, problem):
    path = python_policy(tmp_path, f"bits = 8\n{body}")
    exercised(path)
    assert problem in refusal(f"{path}:bits=4")


def test_the_builtin_policy_takes_no_options():
    with pytest.raises(RequestError, match="builtin has no options"):
        find_policy("builtin:bits=4")


@pytest.mark.parametrize(
    "body",
    [
        "def allowed(self, query): return False\ndef allow(self, q, e): return self.allowed(q)",
        "def denied(self, query, entry): return False\nallow = denied",
        "def _spare(self, query): pass\ndef allow(self, q, e): return False",
        "@staticmethod\ndef spare(key): pass\ndef allow(self, q, e): return False",
        "def btb(self, query): return False\nindirect = btb\n"
        "def allow(self, q, e): return getattr(self, q.structure)(q)",
        "def __init__(self): self.allow = self.never\ndef never(self, query, entry): return False",
        "bits = 8\ndef __init__(self): self.bits = min(self.bits, 6)\n"
        "def allow(self, q, e): return self.bits != 4",
    ],
)
def test_helpers_are_welcome_and_the_hooks_work(tmp_path, body, caplog):
    path = python_policy(tmp_path, body)
    assert Core(f"{path}:bits=4" if "bits" in body else path).learns() is None
    assert not caplog.messages


def test_a_member_that_may_be_spare_gets_a_warning(tmp_path, caplog):
    path = python_policy(tmp_path, f"strict = True\ndef mix(self, a, b): return a ^ b\n{HOOK}")
    assert Core(path).learns() == TARGET
    assert caplog.messages == [
        f"{path}:3: nothing reads strict, so it has no effect",
        f"{path}:4: nothing calls mix(), and there is no such hook",
    ]


@pytest.mark.parametrize(("shift", "cut"), [(0, False), (31, True)])
def test_a_change_to_bits_that_a_table_does_not_keep_is_counted(tmp_path, shift, cut):
    path = python_policy(tmp_path, f"def shape(self, query, key): key.tag ^= 1 << {shift}")
    counters = simulate(
        tmp_path, shell_job("true"), policy=find_policy(str(path))
    ).outcome.region.counters
    assert any(n for name, n in counters.items() if name.endswith("changes_cut_away")) == cut


def test_in_cpp_every_field_that_would_be_dropped_is_refused(tmp_path):
    body = """u64 field = option("field", 0), late = option("late", 0), where = option("where", 0);
        Subscriptions subscriptions() const override {
            const u64 mask = on({Structure(where)});
            return {.allow = late ? mask : 0, .train = late ? 0 : mask};
        }
        bool allow(const Query& q, Entry& e) override { return train(q, e); }
        bool train(const Query&, Entry& e) override {
            if (field == 0) e.tag ^= 1;
            if (field == 1) e.state = Entry::State::Flushed;
            if (field == 2) e.far = !e.far;
            if (field == 3) e.user = !e.user;
            if (field == 4) e.word ^= 1;
            if (field == 5) e.target ^= 1;
            return true;
        }"""
    path = cpp_policy(tmp_path, body)
    fields = ("tag", "state", "far", "user", "word", "target")

    def accepted(where, late):
        for number, field in enumerate(fields):
            try:
                exercised(f"{path}:field={number},late={late},where={where}")
            except PolicyError:
                continue
            yield field

    structures = {"direction": 0, "btb": 1, "rsb": 3, "history": 4}
    found = {
        (hook, name): " ".join(accepted(where, late))
        for late, hook in enumerate(("train", "allow"))
        for name, where in structures.items()
    }
    assert found == {
        ("train", "direction"): "user word target",
        ("train", "btb"): "far user word target",
        ("train", "rsb"): "user word target",
        ("train", "history"): "word target",
        ("allow", "direction"): "target",
        ("allow", "btb"): "far target",
        ("allow", "rsb"): "target",
        ("allow", "history"): "",
    }


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (CC_HOOK + "void mispredicted(const Query&) {}", "nothing calls mispredicted()"),
        ("bool alow(const Query&, Entry&) { return false; }", "the hook is allow()"),
        ("static constexpr bool replace = true;", "the attribute is replaces"),
        (CC_HOOK + "Subscriptions subscriptions() const override { return {}; }", "leaves it out"),
    ],
)
def test_what_would_do_nothing_in_cpp_is_refused_at_its_line(tmp_path, body, problem):
    path = cpp_policy(tmp_path, body)
    said = refusal(path)
    assert said.startswith(f"{path}:4: ")
    assert problem in said


def test_helpers_and_options_in_cpp(tmp_path, caplog):
    write(tmp_path / "knob.hh", '#define STRICT option("strict", 0)')
    body = """// void mispredicted(const Query&) {}
        #include "knob.hh"
        struct Row { int unused; void reset(const Query&) {} };
        template <class T> bool allowed(const T&) const { return !STRICT; }
        bool allow(const Query& query, Entry&) override { ++calls; return allowed(query); }
    private:
        void spare(const Query&) {}
        u64& calls = core.counter("calls");"""
    path = cpp_policy(tmp_path, body)
    assert (Core(path).learns(), Core(f"{path}:strict=1").learns()) == (TARGET, None)
    assert "it has no option calls" in refusal(f"{path}:calls=1")
    assert not caplog.messages


def test_a_policy_in_cpp_gives_its_own_reason_for_a_refusal(tmp_path):
    body = (
        "bool allow(const Query&, Entry&) override { return false; } "
        'const char* reason() const override { return "my own rule"; }'
    )
    simulation = booted(
        tmp_path, shell_job("true"), policy=find_policy(str(cpp_policy(tmp_path, body)))
    )
    simulation.run_to(0)
    simulation.machine.record_events(True)
    simulation.run_to(20_000)
    assert b"my own rule" in simulation.machine.take_events()
