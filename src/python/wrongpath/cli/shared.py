"""Gives commands the options that they share, above all those that `Setup` and `Job` declare."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from wrongpath.cli.positions import RELEASED_ORDER
from wrongpath.guest.job import Job
from wrongpath.machine.setup import Setup
from wrongpath.traits import Field, Option, fields_of

Command = Callable[..., None]


def annotated(option: Option) -> Any:
    """As a command's argument is annotated."""
    return Annotated[
        option.type, typer.Option(option.spelled, metavar=option.metavar or None, help=option.help)
    ]


def described() -> list[Field]:
    """The fields that have options."""
    return [each for model in (Setup, Job) for each in fields_of(model) if each.traits.options]


@dataclass(frozen=True)
class Given:
    """The values of a command's shared options, by the names of its arguments."""

    options: Mapping[str, Any]

    def fields(self, only: Collection[str] | None = None) -> dict[str, Any]:
        """Values for Setup.of(). With `only`, for the fields that have one of those options."""
        values = {}
        for field in described():
            names = {option.name for option in field.traits.options}
            if names & self.options.keys() and (only is None or names.intersection(only)):
                given = (self.options.get(o.name, o.default) for o in field.traits.options)
                values[field.name] = field.traits.read(*given)
        return values

    def job(self, command: Sequence[str]) -> Job:
        """For a program that the command line names."""
        return Job.of_host(command, self.options.get("root"))

    def setup(self, job: Job) -> Setup:
        return Setup.of(job, self.fields())


def typed(context: typer.Context) -> set[str]:
    """The arguments that were on the command line."""
    sources = {name: context.get_parameter_source(name) for name in context.params}
    return {
        name
        for name, source in sources.items()
        if source and source.name == "COMMANDLINE" and context.params[name] != ()
    }


def simulates(
    without: Collection[str] = (), also: Collection[str] = (), **defaults: Any
) -> Callable[[Command], Command]:
    """A command's argument `given` becomes every shared option.

    `without` and `also` name the fields that it does not take, and those that it takes although
    not every command does. `defaults` are its own, by option.
    """
    shared = [
        inspect.Parameter(
            option.name,
            inspect.Parameter.POSITIONAL_OR_KEYWORD,
            default=defaults.get(option.name, option.default),
            annotation=annotated(option),
        )
        for field in described()
        for option in field.traits.options
        if field.name not in without and (option.everywhere or field.name in also)
    ]
    return functools.partial(_with_options, "given", shared, lambda **values: Given(values))


def gathers(
    argument: str, holder: type, without: Collection[str] = ()
) -> Callable[[Command], Command]:
    """A command's `argument` becomes an option for each field of the dataclass `holder`."""
    shared = [p for p in inspect.signature(holder).parameters.values() if p.name not in without]
    return functools.partial(_with_options, argument, shared, holder)


def _with_options(
    argument: str,
    shared: Sequence[inspect.Parameter],
    gather: Callable[..., object],
    function: Command,
) -> Command:
    """Typer sees `shared`, and the function gets what `gather` makes of their values."""
    own = [p for p in inspect.signature(function).parameters.values() if p.name != argument]
    module = function.__module__.rpartition(".")[2]
    order = RELEASED_ORDER.get(f"{module}.{function.__name__}", "").split()
    places = {name: place for place, name in enumerate(order)}
    parameters = sorted(
        [*own, *shared], key=lambda p: (p.default is not p.empty, places.get(p.name, len(places)))
    )
    signature = inspect.Signature(parameters, return_annotation=None)

    @functools.wraps(function)
    def command(*arguments: Any, **named: Any) -> None:
        bound = signature.bind(*arguments, **named)
        bound.apply_defaults()
        values = {each.name: bound.arguments.pop(each.name) for each in shared}
        function(**{argument: gather(**values)}, **bound.arguments)

    command.__signature__ = signature  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command
