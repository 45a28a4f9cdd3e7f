"""Text from users and guests stays text, wherever it is written."""

import os
import re
from typing import IO, AnyStr

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "µ": r"\textmu{}"}
LATEX |= {"±": r"$\pm$"}
LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"} | {sign: f"{{{sign}}}" for sign in "[]*"}


def printable(text: str) -> str:
    """With nothing left in it that a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", " ")


def for_spreadsheet(value: object) -> object:
    """Numbers stay numbers. No text is taken for a formula, or has a control character."""
    if isinstance(value, list | tuple):
        value = " ".join(map(str, value))
    if not isinstance(value, str) or re.fullmatch(r"-?\d+(\.\d+)?", value, re.ASCII):
        return value
    is_formula = value.startswith(FORMULA_STARTS) or value.lstrip().startswith(FORMULA_STARTS)
    value = CONTROL.sub(lambda sign: one_line(sign[0]), value)
    return f"'{value}" if is_formula else value


def for_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#!]", r"\\\g<0>", one_line(text))


def for_latex(text: str) -> str:
    return "".join(LATEX.get(sign, sign) for sign in one_line(text))


def write_unless_closed(stream: IO[AnyStr] | None, data: AnyStr) -> bool:
    """False if the reader of a pipe has gone. From then on, the stream leads nowhere."""
    if stream is None:  # as sys.stdout is, if it was closed from the start
        return False
    try:
        stream.write(data)
        stream.flush()
    except BrokenPipeError:
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, stream.fileno())
        os.close(nowhere)
        return False
    return True
