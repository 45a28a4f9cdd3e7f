"""Reading CPU profiles, and changing their values."""

import functools
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from wrongpath.errors import RequestError, choose, unknown
from wrongpath.files import ROOT, read_toml
from wrongpath.parameters.designs import KEYS, is_file
from wrongpath.parameters.features import DEPENDANTS, FROM_MICROCODE, OF_SPEC_CTRL
from wrongpath.parameters.geometry import following
from wrongpath.parameters.kinds import Kind, Value
from wrongpath.parameters.schema import CACHES, OF_A_UNIT, SCHEMA, TARGET_TABLES, TLBS
from wrongpath.parameters.units import DIVIDERS, UNITS, read_table

FORMAT = 1
PROFILES = ROOT / "configs" / "cpus"
MARKS = ("source", "assumed", "fitted")
RDCL_NO, IBRS_ALL = 1 << 0, 1 << 1


@dataclass(frozen=True)
class Setting:
    key: str
    value: Value
    mark: str  # one of MARKS, "set" by the user, or "default"
    note: str = ""


@dataclass(frozen=True)
class Profile:
    """A value for every parameter, with where each came from."""

    name: str
    description: str
    settings: tuple[Setting, ...]

    def __getitem__(self, key: str) -> Value:
        return self.setting(key).value

    def setting(self, key: str) -> Setting:
        return self.settings[_POSITIONS[key]]

    def setting_named(self, key: str) -> Setting:
        """For a key that a user typed."""
        if key not in SCHEMA:
            raise _unknown_key(key)
        return self.setting(key)

    def number(self, key: str) -> int:
        value = self[key]
        assert isinstance(value, int)
        return value

    def items(self, key: str) -> tuple[int | str, ...]:
        value = self[key]
        assert isinstance(value, tuple)
        return value

    def changed(self, overrides: Mapping[str, object]) -> "Profile":
        settings = list(self.settings)
        given = {key: _parse(key, value) for key, value in overrides.items()}
        for key, value in (given | _values(_implied(self, given))).items():
            if value != self[key] or self.setting(key).mark == "default":
                settings[_POSITIONS[key]] = Setting(key, value, "set")
        return _checked(replace(self, settings=tuple(settings)))

    def values(self) -> dict[str, Value]:
        return {setting.key: setting.value for setting in self.settings}

    def overrides(self) -> dict[str, Value]:
        """What was changed after it was loaded."""
        return {setting.key: setting.value for setting in self.settings if setting.mark == "set"}

    def is_shipped(self) -> bool:
        """Whether it is the part of its name as the project describes it, whatever RAM it has."""
        if self.name not in cpu_names():
            return False
        memory = {"system.memory": self["system.memory"]}
        return self.values() == load_profile(self.name).values() | memory

    def without_immunities(self) -> "Profile":
        immune = (each for each in self.settings if each.value in SCHEMA[each.key].immunities)
        return self.changed({each.key: SCHEMA[each.key].immunities[each.value] for each in immune})

    def without_last_immunities(self) -> "Profile":
        lacking = {each.key: SCHEMA[each.key].last_immunities for each in self.settings}
        return self.changed({k: lack[self[k]] for k, lack in lacking.items() if self[k] in lack})

    def as_loaded(self) -> "Profile":
        """The part as its microcode leaves it. One without SPEC_CTRL announces none of its bits."""
        capabilities = self.number("identity.arch_capabilities")
        if self["identity.microcode_updated"]:
            if self["spec_ctrl.ibrs"] != "absent":
                return self
            features = [f for f in self.items("identity.features") if f not in OF_SPEC_CTRL]
            return self.changed(
                {
                    "identity.features": features,
                    "identity.arch_capabilities": capabilities & ~IBRS_ALL,
                }
            )
        # A part that is immune to Meltdown has said so since its launch.
        lost = FROM_MICROCODE - ({"arch_capabilities"} if capabilities & RDCL_NO else set())
        return self.changed(
            {
                "identity.microcode": self["identity.original_microcode"],
                "identity.features": [f for f in self.items("identity.features") if f not in lost],
                "identity.arch_capabilities": capabilities & ~IBRS_ALL,
                "spec_ctrl.ibrs": "absent",
                "units.verw.latency": self["units.segment_base.latency"],
            }
        )

    def for_engine(self) -> dict[str, int]:
        flat: dict[str, int] = {}
        loaded = self.as_loaded()
        for key, value in loaded.values().items():
            flat |= SCHEMA[key].kind.for_engine(key, value)
        if loaded["spec_ctrl.ibrs"] == "enhanced":
            flat["identity.arch_capabilities"] |= IBRS_ALL
        features = loaded.items("identity.features")
        flat["identity.features.ipred_ctrl"] = int("ipred_ctrl" in features)
        return flat


_POSITIONS = {key: position for position, key in enumerate(SCHEMA)}


def cpu_names() -> list[str]:
    return sorted(path.stem for path in PROFILES.glob("*.toml"))


def load_profile(name_or_file: str) -> Profile:
    """A shipped profile by name, or any profile by a path that ends in .toml."""
    path = _locate(name_or_file, Path())
    return _shipped(path) if path.parent == PROFILES else _load(path, ())


@functools.cache
def _shipped(path: Path) -> Profile:
    return _load(path, ())


def profile_from_values(
    name: str, values: Mapping[str, object], overrides: Collection[str] = ()
) -> Profile:
    """From what values() gave, of which the user had set `overrides`.

    A parameter that is newer than they are gets its default.
    """
    newer = {k: p.default for k, p in SCHEMA.items() if k not in values and p.default is not None}
    settings = tuple(
        Setting(key, value, "set") if key in overrides else Setting(key, value, "assumed", "stored")
        for key, value in load_profile("skylake").changed({**newer, **values}).values().items()
    )
    return Profile(name, "", settings)


def profile_with(cpu: str | Profile, overrides: Iterable[str] | None) -> Profile:
    """From what --cpu and --set take."""
    profile = cpu if isinstance(cpu, Profile) else load_profile(cpu)
    return profile.changed(parse_overrides(overrides or []))


def parse_overrides(assignments: Iterable[str]) -> dict[str, Value]:
    """Checks texts of the form KEY=VALUE."""
    overrides = {}
    for assignment in assignments:
        key, equals, given = assignment.partition("=")
        if not equals:
            raise RequestError(f"--set takes KEY=VALUE, not {assignment!r}")
        overrides[key.strip().lower()] = _parse(key.strip().lower(), given)
    return overrides


def _locate(name_or_file: str, beside: Path) -> Path:
    if name_or_file.lower().endswith(".toml"):
        return beside / name_or_file
    return PROFILES / f"{choose('CPU', name_or_file, cpu_names())}.toml"


def _load(path: Path, derived: tuple[Path, ...]) -> Profile:
    if path.resolve() in derived:
        raise RequestError(f"{path}: the profile is its own base")
    data = read_toml(path, FORMAT, whole_numbers=True)
    try:
        settings = {
            key: Setting(key, param.default, "default")
            for key, param in SCHEMA.items()
            if param.default is not None
        }
        if "base" in data:
            settings = _inherited(data.pop("base"), path, derived)
        description = str(data.pop("description", ""))
        sources = data.pop("sources", {})
        if not isinstance(sources, dict):
            raise RequestError("sources must be a table")
        own = {each.key: each for each in _settings_in(data, "", ("assumed", "unmarked"), sources)}
        for key in own.keys() & KEYS:
            if is_file(own[key].value):
                own[key] = replace(own[key], value=str(path.parent / str(own[key].value)))
        if settings.keys() == SCHEMA.keys():
            base = Profile("", "", tuple(settings[key] for key in SCHEMA))
            own |= _implied(base, _values(own), shipped=path.parent == PROFILES)
        settings |= own
        if missing := [key for key in SCHEMA if key not in settings]:
            raise RequestError(f'no value for {missing[0]}; give one, or add base = "skylake"')
        return _checked(Profile(path.stem, description, tuple(settings[key] for key in SCHEMA)))
    except RequestError as error:
        raise RequestError(f"{path}: {error}") from None


def _implied(
    before: Profile, given: Mapping[str, Value], shipped: bool = False
) -> dict[str, Setting]:
    """The other keys that change with those `given`. A shipped profile lists its own classes."""
    causes: dict[str, Mapping[str, Value]] = {
        "the table": {} if shipped else _classes_of_table(before, given),
        "the sizes given": following(before.values(), given),
    }
    return {
        key: Setting(key, value, "assumed", f"it follows from {cause}")
        for cause, values in causes.items()
        for key, value in values.items()
        if key not in given
    }


def _classes_of_table(before: Profile, given: Mapping[str, Value]) -> dict[str, Value]:
    """Another table brings the classes that agree with it, or the old ones would overrule it."""
    table = given.get("core.uop_table", "units")
    if table in ("units", before["core.uop_table"]):
        return {}
    namesake = load_profile(read_table(str(table))[0])
    return {
        key: namesake[key]
        for unit in UNITS
        if unit in DIVIDERS or namesake[f"units.{unit}.ports"]
        for key in (f"units.{unit}.{name}" for name in OF_A_UNIT)
        if before.setting(key).mark != "set"
    }


def _values(settings: Mapping[str, Setting]) -> dict[str, Value]:
    return {key: setting.value for key, setting in settings.items()}


def _inherited(given: object, path: Path, derived: tuple[Path, ...]) -> dict[str, Setting]:
    """What holds for the base is only assumed of another part, if the profile says so."""
    marked = given if isinstance(given, dict) else {"value": given}
    if "value" not in marked or not set(marked) <= {"value", "assumed"}:
        raise RequestError('base must be a name, or { value = "NAME", assumed = "WHY" }')
    base = _load(_locate(str(marked["value"]), path.parent), (*derived, path.resolve()))

    def passed_on(setting: Setting) -> Setting:
        if setting.mark == "default":
            return setting
        if "assumed" in marked:
            return replace(setting, mark="assumed", note=f"as {base.name}: {marked['assumed']}")
        return replace(setting, note=f"{setting.note} (from {base.name})")

    return {setting.key: passed_on(setting) for setting in base.settings}


def _settings_in(
    node: Any, key: str, mark: tuple[str, str], sources: dict[str, Any]
) -> Iterator[Setting]:
    if not isinstance(node, dict):
        yield Setting(key, _parse(key, node), *mark)
        return
    for word in MARKS:
        if word in node:
            note = str(node[word])
            mark = (word, str(sources.get(note, note)) if word == "source" else note)
    for name, child in node.items():
        if name not in MARKS:
            child_key = key if name == "value" else f"{key}.{name}".lstrip(".")
            yield from _settings_in(child, child_key, mark, sources)


def kind_of(key: str) -> Kind:
    """For a key that a user typed."""
    if key not in SCHEMA:
        raise _unknown_key(key)
    return SCHEMA[key].kind


def _parse(key: str, given: object) -> Value:
    return kind_of(key).read(key, given)


def _unknown_key(key: str) -> RequestError:
    """Lists the choices at the deepest level that the key gets right."""
    words = key.split(".")
    for depth in range(len(words), -1, -1):
        below = [known.split(".") for known in SCHEMA]
        below = [known for known in below if known[:depth] == words[:depth] and len(known) > depth]
        if below:
            break
    choices = (".".join(k[: depth + 1]) + (".*" if len(k) > depth + 1 else "") for k in below)
    return unknown("key", key, list(dict.fromkeys(choices)))


def _checked(profile: Profile) -> Profile:
    """Refuses values that are each allowed, but not together."""
    number = profile.number
    for name in CACHES:
        if number(f"{name}.size") % (64 * number(f"{name}.ways")):
            raise RequestError(f"{name}.size must be a multiple of 64 bytes times {name}.ways")
    for name in (*TLBS, *TARGET_TABLES):
        sets, spare = divmod(number(f"{name}.entries"), number(f"{name}.ways"))
        if spare:
            raise RequestError(f"{name}.entries must be a multiple of {name}.ways")
        if name in TARGET_TABLES and sets.bit_count() != 1:
            raise RequestError(f"{name}.entries must be {name}.ways times a power of two")
    if len(profile.items("btb.level_entries")) != len(profile.items("btb.level_cycles")):
        raise RequestError("btb.level_entries and btb.level_cycles must be equally long")
    lengths = profile.items("direction.history_bits")
    if max(map(int, (*lengths, number("indirect.history_bits")))) > number("history.bits"):
        raise RequestError("no predictor can use more history than history.bits")
    for key in ("scheduler", "vector_scheduler", "memory_scheduler"):
        if 0 < number(f"core.{key}_entries") < 8:
            raise RequestError(f"core.{key}_entries must be 0, or at least 8")
    extensions = profile.items("identity.extensions")
    for needed, dependants in DEPENDANTS.items():
        for name in dependants:
            if name in extensions and needed not in extensions:
                raise RequestError(f"identity.extensions cannot have {name} without {needed}")
    if number("system.memory") % 2**20:
        raise RequestError("system.memory must be a whole number of MiB")
    return profile
