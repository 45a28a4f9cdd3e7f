"""--root takes the guest's user space from a folder or an archive."""

import os
import shutil
import tarfile

import pytest
from fuzz_archives import tarred
from support import results_in, write, wrongpath
from wrongpath.errors import RequestError
from wrongpath.guest.busybox import busybox
from wrongpath.guest.filesystem import FileSystem
from wrongpath.guest.root import add_root

SCRIPT = """cat /etc/release /etc/hosts; stat -c %h /usr/bin/box /etc/release; readlink /bin
ls /usr/bin/gcc"""


@pytest.fixture
def root(tmp_path):
    top = tmp_path / "my root"
    write(top / "etc" / "release", "mine\n")
    write(top / "etc" / "hosts", "")  # as `docker export` leaves it
    write(top / "usr" / "bin" / "hello", f"#!/bin/sh\n{SCRIPT}").chmod(0o755)
    shutil.copy(busybox(), top / "usr" / "bin" / "box")
    os.link(top / "usr" / "bin" / "box", top / "usr" / "bin" / "sh")
    (top / "bin").symlink_to("usr/bin")
    return top


def archive_of(path, *entries):
    """Each entry is a name, a type, and its content or its link's target."""
    path.write_bytes(tarred((name, kind, text.encode()) for name, kind, text in entries))
    return path


@pytest.mark.parametrize("form", ["", "tar", "gztar", "xztar"])
def test_the_program_and_its_files_are_the_roots(tmp_path, root, form):
    given = shutil.make_archive(tmp_path / "root", form, root) if form else root
    done = wrongpath("run", "--timing", "fast", "--root", given, "--", "hello", cwd=tmp_path)
    assert (done.stdout, done.returncode) == (b"mine\n127.0.0.1 localhost\n2\n1\nusr/bin\n", 1)


def test_a_result_records_the_hash_of_the_root_and_the_copies(tmp_path, root):
    def run():
        words = ["--timing", "fast", "--root", root, "--copy", "in", "--", "sh", "-c", "cat in"]
        output = wrongpath("run", *words, cwd=tmp_path).stdout
        return output, results_in(tmp_path)["cells"][0]["inputs"]["files"]

    write(tmp_path / "in", "first")
    first = run()
    assert first == run() == (b"first", first[1])
    write(root / "etc" / "release", "other")
    second = run()
    write(tmp_path / "in", "second")
    assert len({first[1], second[1], run()[1]}) == 3


def test_a_program_of_the_hosts_is_not_found_there(tmp_path, root):
    done = wrongpath("run", "--root", root, "--", "gcc", cwd=tmp_path)
    assert (done.returncode, b"gcc: no such program in the root" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([("../outside", tarfile.REGTYPE, "x")], "no path within the root"),
        ([("a", tarfile.LNKTYPE, "../../etc/passwd")], "no path within the root"),
        ([("a", tarfile.LNKTYPE, "/etc/passwd")], "which is no file"),
        ([("a", tarfile.SYMTYPE, "a"), ("a/b", tarfile.REGTYPE, "x")], "too many levels"),
        ([("a/b", tarfile.REGTYPE, "x"), ("a", tarfile.SYMTYPE, "/")], "both a folder and a file"),
        ([("manifest.json", tarfile.REGTYPE, "[]")], "docker export"),
    ],
)
def test_an_archive_that_is_no_root_is_refused(tmp_path, entries, message):
    with pytest.raises(RequestError, match=message):
        add_root(FileSystem(), archive_of(tmp_path / "root.tar", *entries))


def test_links_lead_nowhere_but_into_the_guest(tmp_path):
    files = FileSystem()
    entries = [
        ("out", tarfile.SYMTYPE, str(tmp_path)),
        ("out/written", tarfile.REGTYPE, "x"),
        ("up", tarfile.SYMTYPE, "../../.."),
        ("up/top", tarfile.REGTYPE, "y"),
        ("up/wrongpath/secret", tarfile.REGTYPE, "z"),
        ("/absolute", tarfile.REGTYPE, "w"),
    ]
    add_root(files, archive_of(tmp_path / "root.tar", *entries))
    assert [path.name for path in tmp_path.iterdir()] == ["root.tar"]
    assert [files.node(p).content for p in (f"{tmp_path}/written", "/top", "/absolute")] == [
        b"x",
        b"y",
        b"w",
    ]
    assert "/wrongpath/secret" not in files


def test_an_archive_that_is_cut_short_or_is_none_is_refused(tmp_path):
    whole = archive_of(tmp_path / "root.tar", ("bin/a", tarfile.REGTYPE, "x" * 5000)).read_bytes()
    for content in (whole[:3000], b"text" * 500, b""):
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(RequestError, match="is damaged, or is no tar archive"):
            add_root(FileSystem(), tmp_path / "bad")


def test_a_program_whose_loader_the_root_lacks_is_refused_with_its_name(tmp_path, root):
    shutil.copy("/usr/bin/sort", root / "usr" / "bin")
    done = wrongpath("run", "--root", root, "--", "sort", cwd=tmp_path)
    assert (done.returncode, b"sort needs /lib64/ld-linux" in done.stderr) == (2, True)
