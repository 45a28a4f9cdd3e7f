"""Profiles, and values as people type them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import skylake
from wrongpath.errors import RequestError
from wrongpath.parameters import cpu_names, load_profile, parse_overrides
from wrongpath.parameters.profile import PROFILES
from wrongpath.parameters.schema import SCHEMA


@pytest.mark.parametrize("name", cpu_names())
def test_every_value_of_a_shipped_profile_says_where_it_comes_from(name):
    for setting in load_profile(name).settings:
        assert setting.note != "unmarked", setting.key
        if setting.mark == "source":
            assert " " in setting.note, f"{setting.key} cites a source that is not listed"


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("l1d.size=32KiB", 32768),
        ("l1d.size = 32 kB", 32768),
        ("L3.Size=1.5M", 1572864),
        ("clock.core_hz=3.2GHz", 3_200_000_000),
        ("clock.core_hz=2.4e9", 2_400_000_000),
        ("identity.model=0x5E", 0x5E),
        ("spec_ctrl.ibpb_cycles=10_000", 10000),
        ("spec_ctrl.ibrs=Enhanced", "enhanced"),
        ("spec_ctrl.ibrs_erases=on", True),
        ("core.load_ports=[2, 3]", (2, 3)),
        ("direction.history_bits=8,16", (8, 16)),
    ],
)
def test_values_are_read_as_typed(typed, value):
    assert list(parse_overrides([typed]).values()) == [value]


@settings(max_examples=300, derandomize=True, database=None)
@given(st.sampled_from(list(SCHEMA)), st.text(max_size=12) | st.integers(-5, 2**70).map(str))
def test_any_text_is_either_a_value_or_an_error_that_names_the_key(key, text):
    try:
        (value,) = parse_overrides([f"{key}={text}"]).values()
    except RequestError as error:
        assert str(error).startswith(f"{key} must be ")
    else:
        assert SCHEMA[key].kind.parse(value) == value


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace(" = ", "\t=\t").encode(),
    ],
    ids=["CRLF", "BOM", "UTF-16", "tabs"],
)
def test_a_profile_is_the_same_however_it_was_saved(tmp_path, save):
    path = tmp_path / "mine.toml"
    path.write_bytes(save((PROFILES / "skylake.toml").read_text()))
    assert load_profile(str(path)).values() == skylake().values()


def test_a_profile_can_derive_from_another(tmp_path):
    path = tmp_path / "wide.toml"
    path.write_text('base = "Skylake"\n[core]\nrob_entries = 512\n')
    assert load_profile(str(path)).values() == skylake().values() | {"core.rob_entries": 512}


@pytest.mark.parametrize(
    ("cpu", "key", "value", "follower", "expected"),
    [
        ("zen3", "btb.entries", 7168, "btb.ways", 7),
        ("zen3", "btb.entries", 4096, "btb.ways", 4),
        ("zen3", "btb.entries", 2560, "btb.ways", 5),
        ("zen3", "btb.ways", 14, "btb.entries", 7168),
        ("zen2", "dtlb.entries", 32, "dtlb.ways", 32),
        ("zen2", "dtlb.entries", 72, "dtlb.ways", 36),
        ("zen3", "direction.history_bits", [16, 186], "history.bits", 64 + 186),
        ("zen3", "indirect.history_bits", 186, "history.bits", 64 + 186),
    ],
)
def test_an_odd_shape_follows_a_size_that_is_given(tmp_path, cpu, key, value, follower, expected):
    path = tmp_path / "mine.toml"
    path.write_text(f'base = "{cpu}"\n{key} = {value}\n')
    assert load_profile(str(path))[follower] == expected
    assert load_profile(cpu).changed({key: value})[follower] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('base = "skylake"\nl2.ways = 0', "l2.ways must be a whole number from 1 to 64"),
        ('base = "skylake"\nl2.ways = true', "l2.ways must be a whole number"),
        ('base = "skylake"\nl2.ways = 7', "l2.size must be a multiple"),
        ('base = "skylake"\nl2.wayz = 4', "did you mean l2.ways"),
        ('base = "skylake"\nbtb.entries = 24', "btb.ways times a power of two"),
        ('base = "zen3"\nbtb.entries = 4096\nbtb.ways = 5', "multiple of btb.ways"),
        (
            'base = "zen2"\nbtb.entries = 1_000_000_000',
            "btb.entries must be a whole number from 1 to 1,048,576",
        ),
        (
            'base = "zen2"\ncore.rob_entries = "many"',
            "core.rob_entries must be a whole number from 1 to 8,192",
        ),
        ('base = "zen2"\nbtb.level_cycles = []', "must be equally long"),
        (
            'base = "zen2"\ndecode.cache_lines = -1',
            "decode.cache_lines must be a whole number from 0 to",
        ),
        ('base = "mine.toml"', "its own base"),
        ("format = 2", "format is 2"),
        ("[core", "line 1"),
        ("", "no value for identity.vendor"),
    ],
)
def test_a_bad_profile_is_refused_with_the_file_and_the_cause(tmp_path, text, expected):
    path = tmp_path / "mine.toml"
    path.write_text(text + "\n")
    with pytest.raises(RequestError, match=f"^{path}: .*{expected}"):
        load_profile(str(path))


def test_another_table_of_micro_ops_brings_its_classes_unless_they_are_given(tmp_path):
    path = tmp_path / "own.toml"
    path.write_text('format = 1\nbase = "skylake"\n[core]\nuop_table = "zen4"\n')
    changed = load_profile("skylake").changed({"core.uop_table": "zen4", "units.alu.latency": 2})
    for profile in (changed, load_profile(str(path))):
        assert profile["units.divide.latency"] == load_profile("zen3")["units.divide.latency"]
        assert profile["units.verw.latency"] == load_profile("skylake")["units.verw.latency"]
    assert changed["units.alu.latency"] == 2
