"""The wrongpath command. Its parts load inside main(), where Ctrl-C leaves no traceback."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from wrongpath.errors import INTERRUPTED, OUT_OF_MEMORY, SIMULATION_FAILED, WrongpathError
from wrongpath.text import printable, write_unless_closed

if TYPE_CHECKING:
    from wrongpath.experiments.matrix import Matrix
    from wrongpath.experiments.results import Results

    Experiment = Callable[..., Results]


class Invocation(NamedTuple):
    command: list[str]  # that would do the same again
    plan: "Matrix | None" = None  # a script's own
    experiment: "Experiment | None" = None


def __getattr__(name: str) -> Any:
    if name != "app":
        raise AttributeError(name)
    from wrongpath.cli.whole import app

    return app


def say(message: str) -> None:
    write_unless_closed(sys.stderr, f"wrongpath: {printable(message)}\n")


def _fail(message: str, status: int) -> NoReturn:
    say(message)
    sys.exit(status)


def _load(words: list[str]) -> Callable[..., object]:
    """What is imported stays for good, so the collector need not search it, now or at exit."""
    gc.disable()
    try:
        from wrongpath.cli.commands import application

        return application([word for word in words if not word.startswith("-")][:1])
    finally:
        gc.freeze()
        gc.enable()


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command, and exits with its status."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    _main(words, Invocation(["wrongpath", *words]))


def script(plan: "Matrix", experiment: "Experiment") -> None:
    """Makes a script take the arguments of `wrongpath matrix`. Each one given overrules `plan`.

    `experiment` gets the plan, the folder and what else Matrix.run() takes. Its results are
    printed and reported.
    """
    _main(["matrix", *sys.argv[1:]], Invocation(list(sys.argv), plan, experiment))


def _main(words: list[str], invocation: Invocation) -> None:
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    logging.basicConfig(format="wrongpath: %(message)s")
    try:
        _load(words)(words, prog_name="wrongpath", obj=invocation)
    except WrongpathError as error:
        _fail(str(error), error.exit_status)
    except OSError as error:
        _fail(
            f"{os.fsdecode(error.filename or 'error')}: {error.strerror or error}",
            SIMULATION_FAILED,
        )
    except MemoryError:
        _fail(OUT_OF_MEMORY, SIMULATION_FAILED)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
