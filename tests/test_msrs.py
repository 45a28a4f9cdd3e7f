"""Which MSRs and bits a part has."""

import numpy as np
import pytest
from bare import FINISH, loaded
from wrongpath._engine import IBRS, SSBD, STIBP, Stop
from wrongpath.machine.events import RECORD, Kind
from wrongpath.parameters import cpu_names, load_profile
from wrongpath.parameters.cpuid import is_amd

SPEC_CTRL, PRED_CMD = 0x48, 0x49


def works(text, profile):
    """A bare machine has no handlers, so a #GP ends in a triple fault."""
    return {(Stop.HYPERCALL, FINISH): True, (Stop.TRIPLE_FAULT, 0): False}[
        loaded(text, profile).run(1000)
    ]


@pytest.mark.parametrize("cpu", ["skylake", "zen2", "excavator"])
def test_only_intel_has_its_own_msrs(cpu):
    profile = load_profile(cpu)
    accesses = [f"mov ${number}, %ecx; rdmsr" for number in (0x17, 0x3A, 0x1A0)]
    found = {works(text, profile) for text in (*accesses, "write_msr 0x1a0, 1")}
    assert found == {not is_amd(profile)}


@pytest.mark.parametrize("cpu", ["skylake", "zen2"])
@pytest.mark.parametrize(("features", "heeded"), [([], IBRS), (["stibp"], IBRS | STIBP)])
def test_a_part_without_stibp_accepts_the_bit_and_ignores_it(cpu, features, heeded):
    profile = load_profile(cpu).changed({"identity.features": ["fsgsbase", *features]})
    machine = loaded(f"write_msr {SPEC_CTRL}, {IBRS | STIBP}", profile)
    machine.record_events(True)
    assert machine.run(1000) == (Stop.HYPERCALL, FINISH)
    events = np.frombuffer(machine.take_events(), RECORD)
    assert events["address"][events["kind"] == Kind.SPEC_CTRL].tolist() == [heeded]
    assert not works(f"write_msr {SPEC_CTRL}, {SSBD}", profile)


@pytest.mark.parametrize("cpu", cpu_names())
def test_without_ibrs_there_is_no_spec_ctrl(cpu):
    shipped = load_profile(cpu)
    absent = shipped.changed({"spec_ctrl.ibrs": "absent"})
    for text in (f"mov ${SPEC_CTRL}, %ecx; rdmsr", f"write_msr {SPEC_CTRL}, {STIBP}"):
        assert works(text, shipped) == (shipped["spec_ctrl.ibrs"] != "absent")
        assert not works(text, absent)
    assert works(f"write_msr {PRED_CMD}, 1", absent)
