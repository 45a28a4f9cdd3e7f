"""The kinds of value that a parameter can have: how each is read, and how the engine gets it."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from wrongpath.errors import RequestError
from wrongpath.parameters.numbers import Ambiguous, read_number, split_numbers

Value = int | bool | str | tuple[int | str, ...]

# Sizes are binary however they are spelled: nobody means 32,000 bytes by a 32kB cache.
BYTES = {"b": 1} | {
    prefix + suffix: 1024**power
    for power, prefix in enumerate("kmg", start=1)
    for suffix in ("", "b", "ib")
}
HERTZ = {"hz": 1, "khz": 10**3, "mhz": 10**6, "ghz": 10**9}
COUNTS = {"k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


class Kind(ABC):
    @property
    @abstractmethod
    def expected(self) -> str:
        """What is allowed, to follow "must be"."""

    @abstractmethod
    def parse(self, given: object) -> Value:
        """Takes a TOML value or typed text. Raises ValueError if it is not allowed."""

    def read(self, what: str, given: object) -> Value:
        """As parse(), with an error for the user."""
        try:
            return self.parse(given)
        except Ambiguous as error:
            raise RequestError(f"{what}: {error}") from None
        except ValueError:
            raise RequestError(f"{what} must be {self.expected}, not {given!r}") from None

    def typed(self, value: Value) -> str:
        """As --set would take it."""
        if isinstance(value, tuple):
            return f"[{', '.join(map(str, value))}]"
        return str(value).lower() if isinstance(value, bool) else str(value)

    def for_engine(self, key: str, value: Value) -> dict[str, int]:
        return {key: int(value)} if isinstance(value, int) else {}


@dataclass(frozen=True)
class Integer(Kind):
    least: int
    most: int
    units: dict[str, int] = field(default_factory=dict)
    power_of_two: bool = False

    @property
    def expected(self) -> str:
        noun = "a power of two" if self.power_of_two else "a whole number"
        return f"{noun} from {self.least:,} to {self.most:,}"

    def parse(self, given: object) -> int:
        number = read_number(str(given), self.units)
        if not self.least <= number <= self.most or number != int(number):
            raise ValueError
        if self.power_of_two and int(number).bit_count() != 1:
            raise ValueError
        return int(number)


class Hex(Integer):
    """A number that manuals give in hexadecimal."""

    def typed(self, value: Value) -> str:
        return f"{value:#x}"


class Flag(Kind):
    expected = "true or false"

    def parse(self, given: object) -> bool:
        word = str(given).strip().lower()
        if word not in ("true", "on", "yes", "1", "false", "off", "no", "0"):
            raise ValueError
        return word in ("true", "on", "yes", "1")


class Choice(Kind):
    """The engine gets the word's position, so the order here is that of its enumeration."""

    def __init__(self, *words: str) -> None:
        self.words = words

    @property
    def expected(self) -> str:
        return "one of " + ", ".join(self.words)

    def parse(self, given: object) -> str:
        return self.words[[word.lower() for word in self.words].index(str(given).strip().lower())]

    def for_engine(self, key: str, value: Value) -> dict[str, int]:
        return {key: self.words.index(str(value))}


@dataclass(frozen=True)
class Text(Kind):
    longest: int

    @property
    def expected(self) -> str:
        return f"ASCII text of at most {self.longest} characters"

    def parse(self, given: object) -> str:
        if not isinstance(given, str) or not given.isascii() or len(given) > self.longest:
            raise ValueError
        return given


class FootprintBit(Kind):
    """A bit of a branch's footprint, such as B3^T0. The engine gets a mask of what is XORed."""

    expected = "bits B0 to B23 and T0 to T7 joined by ^"

    def parse(self, given: object) -> str:
        text = str(given).upper().replace(" ", "")
        if not all(re.fullmatch(r"B(1?[0-9]|2[0-3])|T[0-7]", term) for term in text.split("^")):
            raise ValueError
        return text

    def for_engine(self, key: str, value: Value) -> dict[str, int]:
        mask = 0
        for term in str(value).split("^"):
            mask ^= 1 << (int(term[1:]) + (24 if term[0] == "T" else 0))
        return {key: mask}


class Fold(Kind):
    """Address bits above those of a page, such as B14^B22. The engine gets their mask."""

    expected = "two or more different bits from B12 to B63 joined by ^"

    def parse(self, given: object) -> str:
        terms = str(given).upper().replace(" ", "").split("^")
        in_range = all(re.fullmatch(r"B(1[2-9]|[2-5][0-9]|6[0-3])", term) for term in terms)
        if not in_range or not 1 < len(terms) == len(set(terms)):
            raise ValueError
        return "^".join(terms)

    def for_engine(self, key: str, value: Value) -> dict[str, int]:
        return {key: sum(1 << int(term[1:]) for term in str(value).split("^"))}


@dataclass(frozen=True)
class ListOf(Kind):
    """The engine gets the length under the key itself, and the items under KEY.0, KEY.1, ..."""

    item: Kind
    fewest: int
    most: int

    @property
    def expected(self) -> str:
        count = self.most if self.fewest == self.most else f"{self.fewest} to {self.most}"
        return f"a list of {count} items, each {self.item.expected}"

    def parse(self, given: object) -> Value:
        if not isinstance(given, list | tuple):
            text = re.sub("['\"]", "", str(given).strip("[] "))
            if isinstance(self.item, Integer):
                given = split_numbers(text, self.item.parse)
            else:
                given = [word.strip() for word in text.split(",") if word]
        if not self.fewest <= len(given) <= self.most:
            raise ValueError
        return tuple(self.item.parse(item) for item in given)  # type: ignore[misc]

    def for_engine(self, key: str, value: Value) -> dict[str, int]:
        assert isinstance(value, tuple)
        flat = {key: len(value)}
        for position, item in enumerate(value):
            flat |= self.item.for_engine(f"{key}.{position}", item)
        return flat


class Ports(ListOf):
    """Port numbers. The engine gets a mask."""

    def __init__(self, fewest: int) -> None:
        super().__init__(Integer(0, 15), fewest, 16)

    def for_engine(self, key: str, value: Value) -> dict[str, int]:
        assert isinstance(value, tuple)
        return {key: sum(1 << int(port) for port in set(value))}
