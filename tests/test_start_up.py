"""A command loads only what it needs."""

import subprocess
import sys

import pytest
import typer
from wrongpath.cli import app
from wrongpath.cli.commands import COMMANDS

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
        (["run", "--", "busybox", "true"], {"capstone", "numpy", "rich", "http.client"}),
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
