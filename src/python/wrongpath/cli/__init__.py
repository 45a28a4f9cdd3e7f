"""The wrongpath command. Its parts load inside main(), where Ctrl-C leaves no traceback."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from wrongpath.errors import INTERRUPTED, OUT_OF_MEMORY, SIMULATION_FAILED, WrongpathError
from wrongpath.text import printable


def __getattr__(name: str) -> Any:
    if name != "app":
        raise AttributeError(name)
    from wrongpath.cli.commands import application

    globals()[name] = application()
    return globals()[name]


def _fail(message: str, status: int) -> NoReturn:
    print(f"wrongpath: {printable(message)}", file=sys.stderr)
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
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    logging.basicConfig(format="wrongpath: %(message)s")
    words = list(sys.argv[1:] if arguments is None else arguments)
    try:
        _load(words)(words, prog_name="wrongpath", obj=words)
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
