"""Runs the command in a fork of a process that has already imported it, which saves a second.

Tests of its start-up, of signals and of the manual start the real executable instead.
"""

import multiprocessing
import multiprocessing.forkserver
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from unittest import mock

SERVER = multiprocessing.get_context("forkserver")
TIMEOUT = 1200


def start_server():
    """Before any test has changed the environment. The server does not inherit sys.path."""
    SERVER.set_forkserver_preload(["preloaded"])
    folders = filter(None, (str(Path(__file__).parent), os.environ.get("PYTHONPATH")))
    with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(folders)):
        multiprocessing.forkserver.ensure_running()


def run(command, cwd, stdin):
    """As subprocess.run() with its output captured."""
    (given, feed), (out, their_out), (err, their_err) = (SERVER.Pipe(False) for _ in range(3))
    words, streams = list(map(str, command)), (given, their_out, their_err)
    process = SERVER.Process(target=_main, args=(words, str(cwd), dict(os.environ), streams))
    process.start()
    for stream in streams:
        stream.close()
    with ThreadPoolExecutor() as pool:
        pool.submit(_write, feed, stdin)
        outputs = pool.map(_read, (out, err))
        process.join(TIMEOUT)
        if process.is_alive():
            process.kill()
            raise subprocess.TimeoutExpired(words, TIMEOUT)
        return subprocess.CompletedProcess(words, process.exitcode, *outputs)


def _write(pipe, data):
    with pipe, suppress(BrokenPipeError), open(pipe.fileno(), "wb", closefd=False) as file:
        file.write(data)


def _read(pipe):
    with pipe, open(pipe.fileno(), "rb", closefd=False) as file:
        return file.read()


def _main(words, cwd, environment, streams):
    from wrongpath.cli import main

    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
        stream.close()
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", errors=sys.stdout.errors, closefd=False)  # noqa: SIM115
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = words
    main()
