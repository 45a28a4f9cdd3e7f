"""wrongpath explain, wrongpath audit and wrongpath trace"""

from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from typer import Argument, Option

from wrongpath.cli import options
from wrongpath.cli.shared import Given, annotated, simulates
from wrongpath.errors import RequestError, choose
from wrongpath.folder import locked, replacing
from wrongpath.guest.image import Job
from wrongpath.machine.setup_options import MAX_INSTS

if TYPE_CHECKING:
    from wrongpath.recording.subject import Subject

Command = Annotated[list[str] | None, Argument(metavar="[-- PROGRAM [ARG...]]", show_default=False)]
Attack = Annotated[str | None, Option(metavar="NAME", help="An attack's name or folder.")]
Workload = Annotated[
    str | None, Option(metavar="NAME", help="A workload's name or folder, with any :ITERATIONS.")
]
Secret = Annotated[
    str | None,
    Option(
        metavar="SYMBOL",
        help="The variable that holds the secret, unless the program calls wp_watch().",
    ),
]
MaxInsts = annotated(MAX_INSTS)
Formats = Annotated[str, Option("--format", metavar="A,B", help="kanata, o3 or champsim.")]
Trigger = Annotated[
    str | None,
    Option(
        metavar="WHEN",
        help="start; marker, for m5_work_begin(); symbol:NAME; or secret, with any :SYMBOL, "
        "for its first read on a wrong path. "
        "[default: secret for an attack, marker for a workload]",
    ),
]
Before = Annotated[str, Option(metavar="N", help="Instructions to keep from before the trigger.")]
Length = Annotated[str, Option(metavar="N", help="Instructions in all.")]
Sequences = Annotated[str, Option(metavar="N", help="Random sequences for each pair of domains.")]
LIMIT = "2G"
DEFAULT_VICTIMS = ("user-kernel", "cross-process")


@simulates(without=["detailed"], max_insts=LIMIT)
def explain(
    context: typer.Context,
    given: Given,
    command: Command = None,
    attack: Attack = None,
    secret: Secret = None,
    folder: options.Folder = options.OUTPUT,
) -> None:
    """Tell the story of one leaked byte, or of what stops it."""
    from wrongpath.explaining.explain import explain as find_story
    from wrongpath.reports.findings import print_story
    from wrongpath.reports.report import write_report

    story = find_story(_only(_subjects(given, command, attack), "--attack NAME"), secret)
    print_story(story, Console())
    with locked(folder):
        with replacing(folder, story.path):
            story.write(folder)
        options.say(f"the timeline is in {write_report(folder, redraw=False)}")


@simulates(without=["detailed"], max_insts=LIMIT, policy="")
def audit(
    context: typer.Context,
    given: Given,
    command: Command = None,
    attack: Attack = None,
    workload: Workload = None,
    secret: Secret = None,
    sequences: Sequences = "48",
    folder: options.Folder = options.OUTPUT,
) -> None:
    """Look for leaks without relying on an attack's success.

    Runs a victim with two secrets, and finds where caches or TLBs first differ. Counts predictions
    that another domain trained. With --policy, even `builtin`, it also tries random training and
    victim sequences. With nothing named, the victims are those of user-kernel and cross-process.
    """
    from wrongpath.auditing import audit as audits
    from wrongpath.auditing.steering import try_steering
    from wrongpath.reports.findings import print_audit

    tries = options.parse_count("--sequences", sequences)
    subjects = _subjects(given, command, attack, workload) or [
        s for name in DEFAULT_VICTIMS for s in _subjects(given, None, name)
    ]
    found = audits.Audit()
    if (policy := given.options["policy"]) and given.options["linux"]:
        options.say("the random sequences run no kernel, and so know nothing of --linux")
    if policy:
        found.steering = try_steering(subjects[0].setup, tries)
    found.programs = [audits.examine(each, secret, has_secret=not workload) for each in subjects]
    with replacing(folder, audits.FILE_NAME):
        found.write(folder)
    print_audit(found, Console())
    options.say(f"the findings are in {folder / audits.FILE_NAME}")


@simulates(without=["detailed"], max_insts=LIMIT)
def trace(
    context: typer.Context,
    given: Given,
    command: Command = None,
    attack: Attack = None,
    workload: Workload = None,
    formats: Formats = "kanata,o3",
    trigger: Trigger = None,
    before: Before = "1000",
    length: Length = "6000",
    folder: options.Folder = options.OUTPUT,
) -> None:
    """Write a trace for Konata, o3-pipeview.py or ChampSim."""
    from wrongpath.tracing.export import FILES, export_traces, file_names
    from wrongpath.tracing.window import Window

    window = Window(
        trigger or ("secret" if attack else "marker" if workload else "start"),
        options.parse_count("--before", before, 0),
        options.parse_count("--length", length),
    )
    names = options.parse_list(
        "--format", formats, lambda name: choose("trace format", name, FILES)
    )
    subject = _only(_subjects(given, command, attack, workload), "--attack NAME, --workload NAME")
    with replacing(folder, *(file for name in names for file in file_names(name, subject))):
        for path in export_traces(subject, names, window, folder):
            options.say(f"wrote {path}, {path.stat().st_size / 1e6:.1f} MB")


def _subjects(
    given: Given, command: list[str] | None, attack: str | None, workload: str | None = None
) -> list["Subject"]:
    from wrongpath.recording.subject import Subject

    setup = given.setup(Job("", ()))
    subjects = [
        Subject.of_program(options.program_named(kind, name), setup, given.fields())
        for kind, name in (("attack", attack), ("workload", workload))
        if name
    ]
    if command:
        subjects.append(Subject.of_job(given.setup(given.job(command))))
    return subjects


def _only(subjects: list["Subject"], choices: str) -> "Subject":
    if len(subjects) != 1:
        raise RequestError(f"name one thing to run: {choices} or -- PROGRAM [ARG...]")
    return subjects[0]
