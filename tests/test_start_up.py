"""A command loads only what it needs."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from support import wrongpath
from wrongpath.cli import app
from wrongpath.cli.commands import COMMANDS
from wrongpath.cli.run import run
from wrongpath.experiments.results import read_results
from wrongpath.guest.job import Job
from wrongpath.machine.setup import Setup
from wrongpath.parameters import load_profile

NOT_FOR_A_RUN = {"capstone", "elftools", "http.client", "numpy", "pydantic", "rich"}
NOT_FOR_A_RUN |= {"wrongpath.moved"}
LIST_MODULES = """
import atexit, sys
from wrongpath.cli import main
atexit.register(lambda: print(*sys.modules))
main()
"""


@pytest.mark.parametrize(
    ("words", "unwanted"),
    [
        (["--help"], {"pydantic", "capstone", "numpy", "rich", "wrongpath._engine"}),
        (["run", "--", "busybox", "true"], NOT_FOR_A_RUN),
        (["run", "-d", "out", "--seed", "3", "--env", "A=b", "true"], NOT_FOR_A_RUN),
    ],
)
def test_a_command_does_not_import_what_it_does_not_use(tmp_path, words, unwanted):
    command = [sys.executable, "-c", LIST_MODULES, *words]
    loaded = set(subprocess.check_output(command, cwd=tmp_path, text=True).split())
    assert "typer" in loaded
    assert not loaded & unwanted


def test_the_list_of_commands_says_what_their_own_help_says():
    commands = typer.main.get_command(app).commands
    own = {name: commands[name].help.splitlines()[0] for name in COMMANDS}
    assert own == {name: summary for name, (_, summary) in COMMANDS.items()}


@pytest.mark.parametrize(
    "words",
    [
        "",
        "--cores 2 --seed 007 --threads 1 --jobs 3 --cpu zen2 -d out --kernel / prog -x 1",
        "--cores +2 --seed 1_0 --copy . --copy b --set a=b --set c=d --cmdline= -- prog",
    ],
)
def test_run_reads_its_options_as_typer_would(words):
    plain = typer.Typer(add_completion=False)
    plain.command(context_settings={"allow_interspersed_args": False})(run)
    commands = typer.main.get_command(plain), typer.main.get_command(app).commands["run"]

    def comparable(value):
        """Older versions of Typer make a Path, or None of an empty list, only as they call."""
        if isinstance(value, list | tuple):
            return tuple(map(comparable, value)) or None
        return str(value) if isinstance(value, Path) else value

    usual, ours = (
        {
            name: comparable(value)
            for name, value in command.make_context("run", words.split()).params.items()
        }
        for command in commands
    )
    assert ours == usual


def test_run_writes_every_field_that_the_records_declare(tmp_path):
    assert wrongpath("run", "true", cwd=tmp_path).returncode == 0
    written = json.loads((tmp_path / "m5out" / "results.json").read_text())
    results = read_results(tmp_path / "m5out")
    assert written == results.model_dump(mode="json")
    described = Setup(load_profile("skylake"), Job("", ())).recorded()
    assert results.cells[0].model_extra.keys() <= described.keys()
