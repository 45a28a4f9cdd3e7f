"""Policies that were written for version 0.2.0 do what they did there."""

import pytest
from bare import loaded, run_laps
from mechanisms import IBRS, PC, SPEC_CTRL, TARGET, looped
from support import RELEASED
from wrongpath._engine import BRANCH_KINDS, PredictorBench
from wrongpath.parameters import load_profile
from wrongpath.policies import find_policy


@pytest.fixture(params=["py", "cc"])
def policy(request):
    return find_policy(f"{RELEASED}/0.2.0-policy.{request.param}:cost=100")


@pytest.fixture(params=["skylake", "zen3"])
def cpu(request):
    return load_profile(request.param)


class Core(PredictorBench):
    def __init__(self, cpu, policy=None):
        super().__init__(cpu.for_engine())
        self.set_privilege(0, True)
        if policy:
            assert policy.load().add_to(self.predictor, cpu, 0, 0) == 100

    def hits(self, kind="indirect_jump", pc=PC, target=TARGET, thread=0):
        return self.execute(thread, BRANCH_KINDS.index(kind), pc, target, target) == target


def on_the_sibling(core):
    return core.hits(thread=1)


def in_the_kernel_under_ibrs(core):
    core.set_privilege(0, False)
    core.write_spec_ctrl(0, IBRS)
    return core.hits()


def after_a_barrier(core):
    core.write_pred_cmd(0, 1)
    return core.hits()


def test_its_hooks_shape_refuse_and_flush(policy, cpu):
    def hits_after_training(then):
        core = Core(cpu, policy)
        core.hits()
        return then(core)

    def after_another_process_barrier(core):
        core.set_address_space(0, 7)
        return after_a_barrier(core)

    def in_user_mode_under_ibrs(core):
        core.write_spec_ctrl(0, IBRS)
        return core.hits()

    served = Core.hits, in_user_mode_under_ibrs, after_another_process_barrier
    refused = on_the_sibling, in_the_kernel_under_ibrs, after_a_barrier
    assert list(map(hits_after_training, served + refused)) == [True] * 3 + [False] * 3


def test_it_empties_the_rsb(policy, cpu):
    def returns(core):
        core.hits("call")
        core.set_address_space(0, 7)
        return core.hits("return", TARGET + 8, PC + 1)

    assert (returns(Core(cpu)), returns(Core(cpu, policy))) == (True, False)


def test_clearing_as_many_bits_as_history_bits_says_clears_all_of_the_history(policy, cpu):
    def steered(core):
        """How often the path in user mode tells a branch of the kernel where to go."""
        hits = 0
        for turn in range(40):
            core.set_privilege(0, True)
            for n in range(100):
                core.hits("jump", 0x500000 + 64 * n + 12 * (turn % 2), 0x500020 + 64 * n)
            core.set_privilege(0, False)
            hits += core.hits(target=TARGET + 64 * (turn % 2))
        return hits

    assert steered(Core(cpu)) > 30
    assert steered(Core(cpu, policy)) == 0


def test_it_declares_a_bit_charges_and_counts(policy, cpu):
    crossings = looped("to_user; to_kernel", rounds=10)
    announce = f"write_msr {SPEC_CTRL}, 1 << 20"
    read_cpuid = "mov $7, %eax; mov $2, %ecx; cpuid"
    machine = loaded(f"{announce}\n{crossings}\n{read_cpuid}", cpu, policy=policy)
    cost = run_laps(machine)[-1] - run_laps(loaded(crossings, cpu))[-1]
    assert cost == pytest.approx(10 * 2 * 100, rel=0.05)
    assert machine.register(2) & 1 << 20
    assert [n for name, n in machine.counters().items() if name.endswith("counts::writes")] == [1]
    assert policy.load().declarations.cmdline == "spec_ctrl_set=0x100000"
