"""Spares a short run the tenth of a second in which Typer loads pydantic to convert its options."""

import functools
import os
import types
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any

from typer.core import TyperGroup

from wrongpath.cli.whole_numbers import WholeNumbers


class NotPlain(Exception):
    """The value is left to Typer, which also words any error."""


class PlainValues(WholeNumbers):
    """A command that converts text, whole numbers and paths by itself.

    Its options may have callbacks, but no other constraint than their types.
    """

    def get_params(self, ctx: Any) -> list[Any]:
        return _with_shortcut(super().get_params(ctx), self.callback)


class PlainGroup(TyperGroup):
    """The same for the options that come before a command."""

    def get_params(self, ctx: Any) -> list[Any]:
        return _with_shortcut(super().get_params(ctx), self.callback)


def _with_shortcut(parameters: list[Any], function: Any) -> list[Any]:
    fresh = [each for each in parameters if "process_value" not in vars(each)]
    hints = typing.get_type_hints(function) if fresh else {}
    for each in fresh:
        hint = hints.get(each.name, bool)  # --help is no argument of the function
        each.process_value = functools.partial(_process, each, hint, each.process_value)
    return parameters


def _process(parameter: Any, hint: Any, usual: Callable[..., Any], ctx: Any, given: Any) -> Any:
    try:
        value = _converted(hint, given)
    except NotPlain:
        return usual(ctx, given)
    return parameter.callback(ctx, parameter, value) if parameter.callback else value


def _converted(hint: Any, given: Any) -> Any:
    if isinstance(hint, types.UnionType):
        (hint,) = set(typing.get_args(hint)) - {types.NoneType}
    if typing.get_origin(hint) is list and isinstance(given, list | tuple | None):
        return [_converted(typing.get_args(hint)[0], each) for each in given] if given else ()
    if given is None or (hint in (str, int, bool) and type(given) is hint):
        return given
    if hint is int and isinstance(given, str) and given.isascii() and given.isdecimal():
        return int(given)
    if hint is Path and isinstance(given, str | Path) and _readable_if_there(given):
        return Path(given)
    raise NotPlain


def _readable_if_there(path: str | Path) -> bool:
    return os.access(path, os.R_OK) or not os.access(path, os.F_OK)
