"""wrongpath hunt"""

from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from typer import Option

from wrongpath.cli import options
from wrongpath.cli.shared import Given, simulates
from wrongpath.errors import RequestError, choose
from wrongpath.guest.image import Job
from wrongpath.parameters.counts import parse_seconds

if TYPE_CHECKING:
    from wrongpath.hunting.findings import Finding

Seconds = Annotated[
    str | None,
    Option(metavar="TIME", help="Begin nothing more after this long, such as 5m. [default: 120]"),
]
Cases = Annotated[
    str | None, Option(metavar="N", help="Try exactly so many cases, however long that takes.")
]
Pairs = Annotated[
    str | None,
    Option(
        metavar="A,B",
        help="Who steers whom: user-kernel, cross-process, sibling, sibling-kernel, kernel-user. "
        "With virtual machines: guest-host, guest-user, guest-guest. "
        "[default: the first five, or the last three with --virtual]",
    ),
]
Ways = Annotated[
    str | None,
    Option(
        metavar="A,B",
        help="What is steered: indirect, return, history, direction, phantom. [default: all]",
    ),
]
First = Annotated[bool, Option("--first", help="End at the first leak.")]
FOUND_A_LEAK = 1


@simulates(without=["detailed", "copies", "environment", "root", "kvm", "max_instructions"])
def hunt(
    context: typer.Context,
    given: Given,
    seconds: Seconds = None,
    cases: Cases = None,
    pairs: Pairs = None,
    ways: Ways = None,
    first: First = False,
    jobs: options.Jobs = None,
    folder: options.Folder = options.OUTPUT,
) -> None:
    """Search for a program that leaks despite a design.

    Generates trainers and victims, and runs them on the whole core with two secrets. Each kind of
    leak is shrunk, explained, and saved in DIR/found as an attack. Exits with 1 if there is one.
    """
    from wrongpath.hunting import search
    from wrongpath.hunting.cases import EVERY_PAIR, MACHINE_PAIRS, PAIRS, WAYS
    from wrongpath.reports.hunts import print_hunt

    def announce(finding: "Finding") -> None:
        options.say(f"after {finding.seconds:.0f} s: {folder / finding.folder}")

    if seconds and cases:
        raise RequestError("give --seconds or --cases, not both")
    setup = given.setup(Job("", ()))
    chosen = list(MACHINE_PAIRS if setup.virtual else PAIRS)
    if pairs is not None:
        chosen = options.parse_list("--pairs", pairs, lambda name: choose("pair", name, EVERY_PAIR))
    siblings = [name for name in chosen if EVERY_PAIR[name].on_sibling]
    if siblings and given.options["threads"] == 1:
        options.say(f"despite --threads 1, the core has two threads for {' and '.join(siblings)}")
    result = search.hunt(
        setup,
        folder,
        search.SECONDS if seconds is None else parse_seconds("--seconds", seconds),
        cases=None if cases is None else options.parse_count("--cases", cases),
        pairs=chosen,
        ways=list(WAYS) if ways is None else options.parse_list("--ways", ways, str),
        first=first,
        jobs=jobs,
        on_finding=announce,
    )
    print_hunt(result, folder, Console())
    if result.findings:
        raise typer.Exit(FOUND_A_LEAK)
