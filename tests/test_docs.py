"""The manual's code runs, its commands parse and its links lead somewhere. See CONTRIBUTING.md."""

import os
import re
import shlex
import subprocess
import sys

import pytest
import typer
from support import WRONGPATH, write
from wrongpath import __version__
from wrongpath.cli import app
from wrongpath.files import ROOT

PAGES = [
    *ROOT.glob("*.md"),
    *(p for f in ("docs", "labs", "attack-poc") for p in (ROOT / f).rglob("*.md")),
]
FENCE = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
INTERPRETERS = {"sh": ["bash", "-eo", "pipefail", "-c"], "python": [sys.executable, "-c"]}


def each(pages):
    return pytest.mark.parametrize("page", sorted(pages), ids=lambda p: str(p.relative_to(ROOT)))


@each(page for page in PAGES if FENCE.search(page.read_text()))
def test_a_pages_code_runs_from_top_to_bottom(tmp_path, page):
    environment = os.environ | {"PATH": f"{WRONGPATH.parent}:{os.environ['PATH']}"}
    for language, name, code in FENCE.findall(page.read_text()):
        if name:
            write(tmp_path / name, code)
            continue
        done = subprocess.run(
            [*INTERPRETERS[language], code],
            cwd=tmp_path,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{code}\n{done.stdout}\n{done.stderr}"


def test_every_other_command_parses():
    lines = [
        line
        for page in PAGES
        for line in re.findall(
            r"^    wrongpath (.*)$", FENCE.sub("", page.read_text()), re.MULTILINE
        )
    ]
    assert len(lines) > 20
    for line in lines:
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context(line, words)


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)$", path.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_citation_names_this_version():
    assert f"\nversion: {__version__}\n" in (ROOT / "CITATION.cff").read_text()


def test_the_table_of_dragonflys_build_is_that_of_the_last_validation():
    subprocess.run([sys.executable, ROOT / "scripts" / "figures.py", "--check"], check=True)


def test_the_glossary_has_each_abbreviation_that_a_newcomer_meets():
    glossary = set(re.findall(r"\w+", (ROOT / "docs" / "glossary.md").read_text()))
    common = {
        "CPU",
        "BSD",
        "GPL",
        "API",
        "AVX",
        "CITATION",
        "CONTRIBUTING",
        "FAILS",
        "STEP",
        "THIS",
    }
    common |= {"TAGE", "ITTAGE"}  # names of predictors
    for page in (ROOT / "README.md", ROOT / "docs" / "tutorial.md"):
        assert set(re.findall(r"\b[A-Z][A-Z_]{2,}\b", page.read_text())) - common <= glossary
