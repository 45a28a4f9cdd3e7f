"""The cache, the kernel's source, guest bundles and wrongpath doctor."""

import functools
import hashlib
import http.server
import os
import re
import signal
import subprocess
import sys
import threading
import zipfile

import pytest
from support import WRONGPATH, results_in, write, wrongpath
from wrongpath.errors import RequestError, WrongpathError
from wrongpath.guest import download, kernel, kernel_build

BUILD = """
    import os, sys, time
    from wrongpath.guest.cache import cached

    def build(folder):
        (folder / "half").write_text("x")
        print("building", flush=True)
        sys.stdin.read()
        (folder / "whole").write_text(str(os.getpid()))

    print((cached("program", ["test"], build) / "whole").read_text())
"""


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WRONGPATH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def mirror(tmp_path, empty_cache, monkeypatch):
    """A folder served on loopback, in kernel.org's place."""
    folder = tmp_path / "mirror"
    write(folder / download.TARBALL, "a kernel")
    checksum = hashlib.sha256(b"a kernel").hexdigest()
    write(
        folder / download.CHECKSUMS,
        f"Hash: SHA256\n\n{'0' * 64}  linux-6.1.tar.xz\n{checksum}  {download.TARBALL}\n",
    )
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("WRONGPATH_KERNEL_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        server.shutdown()


def test_without_debians_source_one_is_downloaded_and_built_once(mirror, tmp_path, monkeypatch):
    built_from = []

    def build(source, config, folder, hosts):
        built_from.append(source.read_text())
        (folder / "vmlinux").touch()

    monkeypatch.setattr(kernel, "SOURCE", tmp_path / "not there")
    monkeypatch.setattr(kernel, "OLDER_SOURCE", tmp_path / "not there")
    monkeypatch.setattr(kernel, "build", build)
    assert kernel.patched_kernel() == kernel.patched_kernel() == kernel.ready_kernel()
    monkeypatch.setenv("WRONGPATH_KERNEL_SOURCE", str(write(tmp_path / "own.tar", "my own")))
    own = kernel.patched_kernel()
    monkeypatch.delenv("WRONGPATH_KERNEL_SOURCE")
    assert (built_from, kernel.patched_kernel()) == (["a kernel", "my own"], own)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (download.TARBALL, "tampered", "the checksum of"),
        (download.CHECKSUMS, "", "has no checksum"),
        (download.TARBALL, None, "404"),
    ],
)
def test_a_download_that_cannot_be_verified_is_discarded(
    mirror, empty_cache, name, content, message
):
    write(mirror / name, content) if content is not None else (mirror / name).unlink()
    with pytest.raises(WrongpathError, match=message):
        download.downloaded_source()
    assert not [path for path in empty_cache.iterdir() if path.is_dir()]


def test_a_tarball_that_is_not_the_kernel_is_refused(tmp_path, empty_cache, monkeypatch):
    subprocess.run(
        [
            "tar",
            "-cf",
            "other.tar",
            write(tmp_path / "x" / "README", "hello").relative_to(tmp_path),
        ],
        cwd=tmp_path,
        check=True,
    )
    monkeypatch.setenv("WRONGPATH_KERNEL_SOURCE", str(tmp_path / "other.tar"))
    with pytest.raises(RequestError, match=r"as Linux 6\.1"):
        kernel.patched_kernel()


def test_two_builds_at_once_and_a_killed_one_leave_a_sound_cache(tmp_path, empty_cache):
    command = [sys.executable, write(tmp_path / "build.py", BUILD)]
    start = functools.partial(
        subprocess.Popen, command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    with start() as killed:
        assert killed.stdout.readline() == "building\n"
        killed.send_signal(signal.SIGKILL)
    with start() as first:
        assert first.stdout.readline() == "building\n"
        assert b"being built" in wrongpath("cache", "clear", cwd=tmp_path).stderr
        with start() as second:
            assert first.communicate("")[0] == second.communicate("")[0] == f"{first.pid}\n"
    assert not list(empty_cache.glob("*.partial"))

    write(empty_cache / "thesis.txt", "not ours")
    assert b"tools 1 " in b" ".join(wrongpath("cache", cwd=tmp_path).stdout.split())
    assert wrongpath("cache", "clear", cwd=tmp_path).returncode == 0
    assert [path.name for path in empty_cache.iterdir()] == ["thesis.txt"]


def test_an_imported_guest_runs_without_a_kernel_build_and_a_damaged_one_is_refused(
    tmp_path, monkeypatch
):
    plan = ["run", "--mode", "1", "--", "busybox", "true"]
    assert wrongpath("guest", "export", "guest é.zip", cwd=tmp_path).returncode == 0
    wrongpath(*plan, cwd=tmp_path)
    (built,) = results_in(tmp_path)["cells"]

    monkeypatch.setenv("WRONGPATH_CACHE", str(tmp_path / "cache"))
    (tmp_path / "cut.zip").write_bytes((tmp_path / "guest é.zip").read_bytes()[:-500])
    with zipfile.ZipFile(tmp_path / "newer.zip", "w") as newer:
        newer.writestr("bundle.json", '{"format": 2}')
    for name, message in (("cut.zip", b"is damaged"), ("newer.zip", b"format is 2")):
        refused = wrongpath("guest", "import", name, cwd=tmp_path)
        assert (refused.returncode, message in refused.stderr) == (2, True)
    assert wrongpath("guest", "import", "guest é.zip", cwd=tmp_path).returncode == 0
    assert wrongpath(*plan, cwd=tmp_path).returncode == 0
    assert results_in(tmp_path)["cells"][0]["cycles"] == built["cycles"]
    assert not list((tmp_path / "cache").glob("kernel-*"))


def test_doctor_names_what_is_missing_and_how_to_install_it(tmp_path):
    assert wrongpath("doctor", cwd=tmp_path).returncode == 0
    bare = os.environ | {"PATH": str(tmp_path), "WRONGPATH_CACHE": str(tmp_path / "cache")}
    done = subprocess.run([WRONGPATH, "doctor"], env=bare, capture_output=True, text=True)
    assert (done.returncode, "MISSING  flex" in done.stdout) == (1, True)
    assert "Run: sudo apt-get install bc bison flex gcc" in done.stdout


def test_a_patch_needs_all_its_context(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_build, "PATCHES", kernel.PATCHES[:1])
    for name in re.findall(r"^--- a/(\S+)", kernel.PATCHES[0].read_text(), re.MULTILINE):
        write(tmp_path / name, "".join(f"{number}\n" for number in range(400)))
    with pytest.raises(WrongpathError, match="FAILED"):
        kernel_build.apply_patches(tmp_path)


@pytest.mark.parametrize("version", ["6.1.100", "6.6.200", "6.12.3", "5.1.190"])
def test_a_kernel_of_another_version_is_named(tmp_path, empty_cache, version):
    numbers = zip(("VERSION", "PATCHLEVEL", "SUBLEVEL"), version.split("."), strict=True)
    write(tmp_path / "linux" / "Makefile", "".join(f"{k} = {v}\n" for k, v in numbers))
    subprocess.run(["tar", "-cf", "linux.tar", "linux"], cwd=tmp_path, check=True)
    words = ["--kernel-source", "linux.tar", "--", "busybox", "true"]
    assert f"it is Linux {version}" in wrongpath("run", *words, cwd=tmp_path).stderr.decode()


def test_doctor_names_the_variable_if_the_cache_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    environment = os.environ | {"WRONGPATH_CACHE": str(tmp_path / "file")}
    done = subprocess.run([WRONGPATH, "doctor"], env=environment, capture_output=True, text=True)
    assert (done.returncode, "set WRONGPATH_CACHE" in done.stdout) == (1, True)
