"""Lets every option that is an `int` be spelled as any other count is."""

import typing
from typing import Any

from typer.core import TyperCommand

from wrongpath.errors import RequestError
from wrongpath.parameters.kinds import COUNTS, Integer
from wrongpath.parameters.numbers import Ambiguous


class WholeNumbers(TyperCommand):
    """Rewrites such values as plain digits, before Typer converts them."""

    def make_parser(self, ctx: Any) -> Any:
        parser = super().make_parser(ctx)
        usual = parser.parse_args

        def parse_args(args: list[str]) -> Any:
            values, *rest = usual(args)
            hints = typing.get_type_hints(self.callback)
            for each in self.params:
                given = values.get(each.name)
                if isinstance(given, str) and hints.get(each.name or "") in (int, int | None):
                    values[each.name] = _in_digits(each.opts[0], given)
            return values, *rest

        vars(parser)["parse_args"] = parse_args
        return parser


def _in_digits(option: str, text: str) -> str:
    try:
        return str(Integer(0, 2**64 - 1, COUNTS).parse(text))
    except Ambiguous as error:
        raise RequestError(f"{option}: {error}") from None
    except ValueError:
        return text
