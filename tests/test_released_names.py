"""Every public name, signature and flag of a released version is still there.

VERSION-names.txt has a line for each module, and below it one for each name. In a signature, `=`
marks an argument that has a default. VERSION-flags.txt has a line for each command. Where
the two versions give an argument different positions, that of 0.2.0 holds.
"""

import functools
import importlib
import inspect
import re

import pytest
import typer
from support import RELEASED
from wrongpath.cli.commands import application

VERSIONS = ("0.1.0", "0.2.0")


def listed(version):
    for line in (RELEASED / f"{version}-names.txt").read_text().splitlines():
        if not line.startswith(" "):
            module = line
            yield module, "", None
        else:
            name, arguments = re.fullmatch(r" +([\w.]+)(?:\((.*)\))?", line).groups()
            yield module, name, arguments


def is_field(owner, name):
    return any(name in getattr(each, "__annotations__", ()) for each in inspect.getmro(owner))


def calls_of(arguments):
    """The fullest call by position, the fullest by name, and the shortest."""
    before, _, after = re.split(r"((?<![\w*])\*(?!\*)\w*|$)", arguments, maxsplit=1)
    positional, named = (re.findall(r"(?<![\w*])(\w+)(=?)", text) for text in (before, after))
    by_name = {name: name for name, _ in named}
    yield [name for name, _ in positional], by_name
    if not re.search(r"(?<!\*)\*\w", arguments):
        yield [], {name: name for name, _ in positional} | by_name
    yield [n for n, default in positional if not default], {n: n for n, d in named if not d}


def fault_in(module, name, arguments):
    found = importlib.import_module(module)
    *owners, last = name.split(".")
    owner = functools.reduce(getattr, owners, found)
    if not name or (owners and arguments is None and is_field(owner, last)):
        return None
    found = getattr(owner, last)
    if arguments is None:
        return None
    signature = inspect.signature(found)
    if owners and inspect.isfunction(inspect.getattr_static(owner, last)):
        signature = signature.replace(parameters=list(signature.parameters.values())[1:])
    for positional, named in calls_of(arguments):
        bound = signature.bind(*positional, **named).arguments
        if shifted := [each for each in positional if bound.get(each) != each]:
            return f"{shifted[0]} has another position"
    return None


@pytest.mark.parametrize("version", VERSIONS)
def test_every_name_is_there_and_takes_its_arguments(version):
    faults = {}
    for module, name, arguments in listed(version):
        try:
            faults[f"{module}:{name}"] = fault_in(module, name, arguments)
        except (ImportError, AttributeError, TypeError) as error:
            faults[f"{module}:{name}"] = str(error)
    assert len(faults) > 500
    assert {name: fault for name, fault in faults.items() if fault} == {}


@pytest.mark.parametrize(
    ("arguments", "fits"),
    [
        ("path, largest=", True),
        ("path", True),
        ("largest, path", False),
        ("path=, largest=", False),
        ("path, *, strict=", False),
    ],
)
def test_a_changed_signature_is_noticed(arguments, fits):
    try:
        fault = fault_in("wrongpath.files", "read_bytes", arguments)
    except TypeError as error:
        fault = error
    assert (fault is None) == fits


@pytest.mark.parametrize("version", VERSIONS)
def test_every_command_takes_its_flags(version):
    root = typer.main.get_command(application())
    for line in (RELEASED / f"{version}-flags.txt").read_text().splitlines():
        words, _, flags = line.partition(":")
        command = functools.reduce(lambda group, word: group.commands[word], words.split(), root)
        taken = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
        assert set(flags.split()) - taken == set(), words
