"""The wrongpath command. Its parts load inside main(), where Ctrl-C leaves no traceback."""

import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from wrongpath.errors import INTERRUPTED, OUT_OF_MEMORY, SIMULATION_FAILED, WrongpathError
from wrongpath.text import printable


def __getattr__(name: str) -> Any:
    if name != "app":
        raise AttributeError(name)
    from wrongpath.cli.commands import app

    return app


def _fail(message: str, status: int) -> NoReturn:
    print(f"wrongpath: {printable(message)}", file=sys.stderr)
    sys.exit(status)


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command, and exits with its status."""
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    logging.basicConfig(format="wrongpath: %(message)s")
    words = list(sys.argv[1:] if arguments is None else arguments)
    try:
        from wrongpath.cli.commands import app

        app(words, prog_name="wrongpath", obj=words)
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
