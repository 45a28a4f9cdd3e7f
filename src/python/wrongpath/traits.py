"""What is declared about each field of a simulation's description, which is `Setup` with its `Job`.

A field with no traits is taken to matter in every way: it is hashed, stored, recorded and part of
the boot, and a restore cannot change it.
"""

import dataclasses
import enum
import functools
import typing
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any


class Settled(enum.Enum):
    """From when on the field cannot change."""

    AT_BOOT = enum.auto()
    AT_START = enum.auto()  # of the program: init asks for it once Linux is up
    NEVER = enum.auto()


@dataclass(frozen=True)
class Option:
    name: str  # of the commands' argument; also its flag, unless there is one
    type: Any
    default: Any
    metavar: str
    help: str
    flag: str = ""
    everywhere: bool = True  # otherwise only a command that asks for it gets it

    @property
    def spelled(self) -> str:
        return self.flag or f"--{self.name.replace('_', '-')}"


@dataclass(frozen=True)
class Stored:
    """How a checkpoint's header holds a field that is not plain data."""

    keys: Mapping[str, Any]  # the type of each, or its type and its default
    write: Callable[[Any], tuple[Any, ...]]
    read: Callable[..., Any] | None = None


@dataclass(frozen=True)
class Traits:
    options: tuple[Option, ...] = ()
    read: Callable[..., Any] = lambda value: value  # makes the field from its options' values
    settled: Settled = Settled.AT_BOOT
    protects: bool = False  # baselines and controls have its default instead
    inherited: bool = True  # from a checkpoint
    by_content: bool = False  # it names files, for which a fingerprint has their hashes
    stored: Stored | None = None
    record: Callable[[Any], dict[str, Any]] | None = None  # its keys in a result, from its owner


def unrecorded(owner: object) -> dict[str, Any]:
    return {}


@dataclass(frozen=True)
class Field:
    name: str
    type: Any
    default: Any  # dataclasses.MISSING if it has none
    traits: Traits

    def of(self, owner: object) -> Any:
        return getattr(owner, self.name)

    @property
    def stored(self) -> Stored:
        kind = self.type if self.default is dataclasses.MISSING else (self.type, self.default)
        plain = Stored({self.name: kind}, lambda value: (value,), lambda value: value)
        return self.traits.stored or plain

    def recorded(self, owner: object) -> dict[str, Any]:
        return self.traits.record(owner) if self.traits.record else {self.name: self.of(owner)}


def fields_of(model: Any) -> tuple[Field, ...]:
    """Of a dataclass whose fields are `Annotated[TYPE, Traits(...)]`, or have plain types."""
    return _fields_of(model)


def stored_types(model: Any) -> dict[str, Any]:
    """The keys that hold its fields, as pydantic's create_model() takes them."""
    return {
        key: kind if isinstance(kind, tuple) else (kind, ...)
        for each in fields_of(model)
        for key, kind in each.stored.keys.items()
    }


def read_stored(holder: object, fields: Iterable[Field]) -> dict[str, Any]:
    """The values of those fields that can be read back from an object with such keys."""
    return {
        each.name: each.stored.read(*(getattr(holder, key) for key in each.stored.keys))
        for each in fields
        if each.stored.read
    }


@functools.cache
def _fields_of(model: Any) -> tuple[Field, ...]:
    found = []
    for field in dataclasses.fields(model):
        annotated = typing.get_origin(field.type) is typing.Annotated
        kind, traits = typing.get_args(field.type) if annotated else (field.type, Traits())
        found.append(Field(field.name, kind, field.default, traits))
    return tuple(found)
