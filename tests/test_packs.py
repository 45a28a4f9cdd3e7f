"""An experiment in one file, which gives every figure again without its inputs."""

import json
import shutil
import zipfile

import pytest
from support import skylake, write, wrongpath
from wrongpath import api
from wrongpath.files import ROOT

POLICY = """
    import knobs
    from wrongpath.policies import Policy
    class Toll(Policy):
        def privilege_changed(self, now): self.charge(knobs.CYCLES)
"""


def plain_pack(tmp_path):
    write(tmp_path / "mine" / "manifest.toml", 'command = ["busybox", "cat", "data"]')
    write(tmp_path / "mine" / "data", "one")
    api.Matrix([skylake()], [api.workload(tmp_path / "mine")], modes=[1]).run(tmp_path / "out")
    api.pack(tmp_path / "out", tmp_path / "a.pack")
    return tmp_path / "a.pack"


def edited(pack, name, change):
    with zipfile.ZipFile(pack) as old, zipfile.ZipFile(pack.with_name("b.pack"), "w") as new:
        for member in old.namelist():
            content = old.read(member)
            if member == name:
                change(data := json.loads(content))
                content = json.dumps(data)
            new.writestr(member, content)
    return pack.with_name("b.pack")


def test_a_sweep_with_code_replays_where_none_of_its_files_is(tmp_path, monkeypatch):
    home = tmp_path / "home"
    write(home / "toll.py", POLICY)
    write(home / "knobs.py", "CYCLES = 90")
    shutil.copy(ROOT / "configs" / "predictors" / "gshare.cc", home / "mine.cc")
    shutil.copy("/usr/bin/sort", home / "my-sort")
    write(home / "manifest.toml", 'command = ["./my-sort", "knobs.py"]')
    words = ["--workloads", "./", "--attacks", "user-kernel", "--modes", "1", "--policy", "toll.py"]
    more = ["--set", "direction.kind=mine.cc", "--vary", "seed=0,1", "--no-firmness"]
    assert wrongpath("sweep", *words, *more, cwd=home).returncode == 0
    packed = wrongpath("pack", home / "m5out", "a.pack", cwd=tmp_path)
    assert packed.returncode == 0, packed.stderr
    shutil.rmtree(home)
    monkeypatch.setenv("WRONGPATH_CACHE", str(tmp_path / "empty"))

    for answer in (b"", b"n\n"):
        refused = wrongpath("replay", "a.pack", cwd=tmp_path, stdin=answer)
        assert (refused.returncode, b"knobs.py" in refused.stderr) == (2, True)
        assert not (tmp_path / "empty").exists()
    for how in ({"stdin": b"y\n"}, {}):
        done = wrongpath("replay", "a.pack", *["--trust"] * (not how), cwd=tmp_path, **how)
        assert (done.returncode, b"in all 4 " in done.stdout) == (0, True), done.stderr
    assert not list((tmp_path / "empty").glob("kernel-*"))


def test_a_figure_that_differs_is_named(tmp_path):
    pack = edited(
        plain_pack(tmp_path), "results.json", lambda r: r["cells"][0]["mpki"].update({"return": 9})
    )
    done = wrongpath("replay", pack, cwd=tmp_path)
    assert (done.returncode, b"mpki.return" in done.stdout, b"1 figures" in done.stdout) == (
        1,
        True,
        True,
    )


def test_an_input_that_has_changed_is_not_packed_and_no_other_file_is_replaced(tmp_path):
    before = plain_pack(tmp_path).read_bytes()
    with pytest.raises(api.RequestError, match="is no pack"):
        api.pack(tmp_path / "out", tmp_path / "mine" / "data")
    write(tmp_path / "mine" / "data", "two")
    with pytest.raises(api.RequestError, match="a file of busybox has changed"):
        api.pack(tmp_path / "out", tmp_path / "a.pack")
    assert (tmp_path / "a.pack").read_bytes() == before


def test_a_pack_that_is_damaged_or_hides_code_is_refused(tmp_path):
    pack = plain_pack(tmp_path)
    hidden = {"direction.kind": [str(ROOT / "configs/predictors/gshare.cc"), "set", ""]}
    changes = [
        ("pack.json", lambda data: data.update(format=2), "format is 2; this version reads 1"),
        ("pack.json", lambda data: data.update(guests={}), "is damaged"),
        ("pack.json", lambda data: data.update(code=["/../../../x"]), "leads out of it"),
        ("experiment.json", lambda data: data["tasks"][0].update(job=7), "is damaged"),
        ("experiment.json", lambda d: d["profiles"][0]["settings"].update(hidden), "does not list"),
    ]
    for name, change, message in changes:
        with pytest.raises(api.RequestError, match=message):
            api.replay(edited(pack, name, change), tmp_path / "again", trust=True)
    pack.write_bytes(pack.read_bytes()[:100_000])
    with pytest.raises(api.RequestError, match="is no pack, or is damaged"):
        api.replay(pack, tmp_path / "again")
