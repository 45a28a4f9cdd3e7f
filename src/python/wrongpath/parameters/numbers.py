"""Numbers as people type them. A spelling with two plausible readings is refused."""

import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from itertools import pairwise

# Thousands, or the lakhs and crores of India.
WITH_COMMAS = r"[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}"
WITH_GAPS = r"[1-9]\d{0,2}(?:[ '\u2019\u00a0\u2009\u202f]\d{3})+"
NUMBER = re.compile(
    rf"(?:(?P<dotted>[1-9]\d{{0,2}}(?:\.\d{{3}}){{2,}})|(?P<whole>{WITH_COMMAS}|{WITH_GAPS}|\d+)"
    r"(?P<fraction>\.\d+)?(?P<exponent>e\+?\d{1,2})?)[\s\u00a0\u202f]*(?P<unit>[a-z]*)",
    re.ASCII,
)
DECIMAL_COMMA = re.compile(r"(\d+),(\d+)(\s*[a-z]+)", re.ASCII | re.IGNORECASE)
GROUP = re.compile(r"\d{3}(?![\dx])", re.ASCII)


class Ambiguous(ValueError):
    """Its text gives the readings, and how to write each."""


def read_number(typed: str, units: Mapping[str, int]) -> Decimal:
    """Such as 2500000, 2,500,000, 2 500 000, 2.5e6, 2.5M or 0x2625a0. Raises ValueError."""
    text = typed.strip().lower().replace("_", "")
    if text.startswith("0x"):
        return Decimal(int(text, 16))
    match = NUMBER.fullmatch(text)
    if not match:
        if (comma := DECIMAL_COMMA.fullmatch(typed.strip())) and comma[3].strip().lower() in units:
            pointed, joined = comma.expand(r"\1.\2\3"), comma.expand(r"\1\2\3")
            raise Ambiguous(f"{typed.strip()} is ambiguous: write {pointed} or {joined}")
        raise ValueError
    if match["unit"] and match["unit"] not in units:
        raise ValueError
    refuse_lone_point(text)
    digits = re.sub(r"\D", "", match["dotted"] or match["whole"])
    number = Decimal(digits + (match["fraction"] or "") + (match["exponent"] or ""))
    return number * units.get(match["unit"], 1)


def read_integer(typed: str) -> int:
    """As Python writes one, or with its digits in groups. Raises ValueError."""
    return int(typed.replace(",", "") if re.fullmatch(WITH_COMMAS, typed) else typed, 0)


def refuse_lone_point(text: str) -> None:
    """Of a whole number. Much of the world writes four thousand as 4.000."""
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text, re.ASCII):
        small = Decimal(text)
        readings = [text.replace(".", ""), *([str(int(small))] if small == int(small) else [])]
        raise Ambiguous(f"{text} is ambiguous: write {' or '.join(readings)}")


def split_numbers(
    text: str, parse: Callable[[str], int], notice: Callable[[str], object] = lambda text: None
) -> list[int]:
    """A list whose commas may also stand inside its numbers, as in 1,000,4,000.

    A semicolon, or a comma with a blank after it, always separates two items. `parse` raises
    ValueError for an item that is not allowed. `notice` hears of a reading that is only likely.
    """
    runs = [run.split(",") for run in re.split(r";|,\s+", text)]
    runs = [words for run in runs if (words := [word.strip() for word in run if word.strip()])]
    if len(runs) > 1 and all(_is_allowed(",".join(run), parse) for run in runs):
        return [parse(",".join(run)) for run in runs]
    return [number for run in runs for number in _split_run(run, parse, notice)]


def _split_run(
    words: list[str], parse: Callable[[str], int], notice: Callable[[str], object]
) -> list[int]:
    def ambiguous(reading: str) -> Ambiguous:
        return Ambiguous(
            f"{','.join(words)} is ambiguous: {reading}. Put a blank after each comma between "
            "two values, and write no comma inside one"
        )

    for one, other in pairwise(words):
        if re.fullmatch(r"[1-9],\d\d?\s*[a-z]+", f"{one},{other}", re.IGNORECASE) and _is_allowed(
            f"{one}.{other}", parse
        ):
            raise ambiguous(f"{one},{other} may be {one}.{other}, or two values")

    # Nobody writes a value of its own as 000 or 050.
    items: list[str] = []
    for word in words:
        if items and word.startswith("0") and GROUP.match(word):
            items[-1] += f",{word}"
        else:
            items.append(word)
    joinable = [
        n
        for n in range(len(items) - 1)
        if GROUP.match(items[n + 1]) and _is_allowed(f"{items[n]},{items[n + 1]}", parse)
    ]
    if joinable and (len(items) < len(words) or not all(_is_allowed(i, parse) for i in items)):
        raise ambiguous(f"{items[joinable[0]]},{items[joinable[0] + 1]} may be one value or two")
    numbers = [parse(item) for item in items]
    short = [n for n in joinable if len(items[n]) < 3]
    if restarts := [n for n in short if n and numbers[n] < numbers[n - 1]]:
        raise ambiguous(f"{items[restarts[0]]},{items[restarts[0] + 1]} may be one value or two")
    if joinable:
        notice(f"{','.join(words)} is taken as {len(numbers)} values: {_listed(numbers)}")
    return numbers


def rises(words: Sequence[str]) -> bool:
    """Whether the groups of one number would also do as a list of rising ones."""
    plain = len(words) > 1 and all(re.fullmatch(r"[1-9]\d*", word) for word in words)
    return plain and all(int(one) < int(other) for one, other in pairwise(words))


def _listed(numbers: Sequence[int]) -> str:
    return "; ".join(map(str, numbers[:12])) + "; ..." * (len(numbers) > 12)


def _is_allowed(text: str, parse: Callable[[str], int]) -> bool:
    try:
        parse(text)
    except ValueError:
        return False
    return True
