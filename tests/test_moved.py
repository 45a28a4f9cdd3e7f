"""A module or a name that has moved is still found at its old place."""

import importlib
import pkgutil
import subprocess
import sys

import pytest
from wrongpath import moved, tracing


@pytest.mark.parametrize(("old", "new"), moved.MOVED.items())
def test_the_old_place_gives_the_same_object_as_the_new(old, new):
    module, _, name = f"wrongpath.{old}".rpartition(".")
    found = pkgutil.resolve_name(f"wrongpath.{new}")
    if ":" not in new:
        assert importlib.import_module(f"wrongpath.{old}") is found
        assert found.__spec__.name == f"wrongpath.{new}"
    assert getattr(importlib.import_module(module), name) is found


def test_an_old_path_works_as_a_programs_first_import():
    script = """
from wrongpath.tracing.subject import Subject
from wrongpath.tracing import story
import wrongpath.tracing.events as events
from wrongpath import api
assert Subject is api.Subject and story.Story and events.Kind
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_row_is_all_that_a_name_needs(monkeypatch):
    assert not hasattr(tracing, "Refusal")
    monkeypatch.setitem(moved.MOVED, "tracing.Refusal", "errors:RequestError")
    from wrongpath.errors import RequestError
    from wrongpath.tracing import Refusal

    assert Refusal is RequestError


def test_what_never_existed_is_still_missing():
    with pytest.raises(ModuleNotFoundError, match=r"wrongpath\.tracing\.nothing"):
        importlib.import_module("wrongpath.tracing.nothing")
    with pytest.raises(ImportError, match="cannot import name 'nothing'"):
        from wrongpath.tracing import nothing  # noqa: F401
