"""Finding each student's work in what an instructor has downloaded."""

import gzip
import stat
import tarfile
import zipfile

import fuzz_archives
import pytest
from wrongpath.errors import RequestError
from wrongpath.labs.submissions import handed_in, path_of
from wrongpath.reports.sheets import Sheet


def zipped(files, method=zipfile.ZIP_DEFLATED):
    return fuzz_archives.zipped(files, method)


def tarred(files):
    entries = [(name, tarfile.REGTYPE, content) for name, content in files.items()]
    return gzip.compress(fuzz_archives.tarred(entries))


def found(tmp_path, files, as_zip=False, lab=None):
    place = tmp_path / ("class.zip" if as_zip else "class")
    for name, content in {"": zipped(files)}.items() if as_zip else files.items():
        (place / name).parent.mkdir(parents=True, exist_ok=True)
        (place / name).write_bytes(content)
    before = sorted(tmp_path.rglob("*"))
    handed = handed_in(place, lab)
    assert sorted(tmp_path.rglob("*")) == before
    return handed


def work_of(handed):
    return {(e.student, e.lab): e.problem or e.work.content for e in handed.submissions}


LAYOUTS = {
    "Moodle": (
        {
            "Ada Ü_12_assignsubmission_file_/lab1.zip": zipped(
                {"lab1/Receiver.c": b"a", "__MACOSX/lab1/._Receiver.c": b""}
            ),
            "Ada Ü_13_assignsubmission_file/receiver.c": b"b",
            "Cy_14_assignsubmission_file_receiver.c": b"c",
        },
        {("Ada Ü_12", 1): b"a", ("Ada Ü_13", 1): b"b", ("Cy_14", 1): b"c"},
    ),
    "Canvas": (
        {
            "ada_12_456_receiver.c": b"a",
            "ada_12_457_steer-2.c": b"s",
            "bob_LATE_13_458_Receiver (1).c": b"b",
            "cy_14_459_lab1.tar.gz": tarred({"./lab1/receiver.c.txt": b"c"}),
        },
        {("ada_12", 1): b"a", ("ada_12", 3): b"s", ("bob_13", 1): b"b", ("cy_14", 1): b"c"},
    ),
    "an export in a folder": (
        {"week 1/all.zip": zipped({"ada_12_456_receiver.c": b"a"}), "notes.txt": b""},
        {("ada_12", 1): b"a"},
    ),
    "deeper": (
        {"all/ada/x/y/z/measure.c": b"a", "all/bob.zip": zipped({"lab\\measure.c": b"b"})},
        {("ada", 2): b"a", ("bob", 2): b"b"},
    ),
    "sections": (
        {"am/ada/steer.c": b"a", "am/bob/steer.c": b"b", "pm/cy/steer.c": b"c"},
        {("am/ada", 3): b"a", ("am/bob", 3): b"b", ("pm", 3): b"c"},
    ),
    "one student with two labs": (
        {"ada/1/receiver.c": b"a", "ada/5/policy.py": b"p"},
        {("ada", 1): b"a", ("ada", 5): b"p"},
    ),
    "one student's files": ({"steer.c": b"a", "given/main.c": b""}, {("class", 3): b"a"}),
    "passing for another": (
        {"bob_13_1_steer.c": b"b", "eve_14_2_x.zip": zipped({"bob_13_1_steer.c": b"e"})},
        {("bob_13", 3): b"b", ("eve_14", 3): b"e"},
    ),
}


@pytest.mark.parametrize("as_zip", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_students_work_is_found(tmp_path, layout, as_zip):
    files, expected = LAYOUTS[layout]
    assert work_of(found(tmp_path, files, as_zip)) == expected


def test_every_file_is_marked_or_named_with_a_reason(tmp_path):
    files = dict.fromkeys(
        [
            *("ada/steer.c", "ada/lab.toml", "ada/receiver.c", "ada/notes.pdf"),
            *("bob/lab3.c", "cy/work.rar", "dee.zip", "stray.c", ".DS_Store"),
        ],
        b"x",
    )
    handed = found(tmp_path, files, lab=3)
    reasons = {each.path: each.reason for each in handed.skipped}
    used = [path_of(u) for each in handed.submissions for u in (each.work, each.ticket) if u]
    assert sorted([*used, *reasons]) == sorted(files)
    assert reasons["ada/receiver.c"] == "it is of lab 1, and lab 3 is being marked"
    assert reasons["stray.c"] == "it is in no student's folder"
    assert work_of(handed) == {
        ("ada", 3): b"x",
        ("bob", 3): "the work is missing: no file is called steer.c",
        ("cy", 3): "cy/work.rar is an archive, but no .zip or .tar.gz",
        ("dee", 3): "dee.zip cannot be read: File is not a zip file",
    }


def test_a_ticket_is_only_ever_the_students_own(tmp_path):
    files = ["ada_1_2_answers.toml", "ada_1_3_lab.toml", "bob_4_5_answers.toml", "lab.toml"]
    ada, bob = found(tmp_path, {name: name.encode() for name in files}).submissions
    assert (ada.ticket.content, bob.ticket) == (b"ada_1_3_lab.toml", None)


def link():
    info = zipfile.ZipInfo("steer.c")
    info.external_attr = stat.S_IFLNK << 16
    return zipped({info: b"/etc/passwd"})


def nested(depth):
    return zipped({"again.zip": nested(depth - 1)} if depth else {"steer.c": b"x"})


HOSTILE = {
    "leads out of its archive": lambda: zipped({"../../steer.c": b"x"}),
    "is a link": link,
    "larger than 1 MiB": lambda: zipped({"steer.c": bytes(2**21)}),
    "more than 20,000 files": lambda: zipped(dict.fromkeys(map(str, range(20_001)), b"")),
    "bytes in the labs' files": lambda: zipped({f"{n}/steer.c": bytes(2**20) for n in range(33)}),
    "more than 3 archives": lambda: nested(5),
    "unusual method": lambda: zipped({"steer.c": b"x"}, zipfile.ZIP_BZIP2),
}


@pytest.mark.parametrize("problem", HOSTILE)
def test_a_hostile_archive_costs_only_its_own_mark(tmp_path, problem):
    handed = found(tmp_path, {"ada/steer.c": b"a", "eve/x.zip": HOSTILE[problem]()}, as_zip=True)
    ada, eve = work_of(handed).values()
    assert ada == b"a"
    assert problem in eve


def test_a_damaged_class_archive_is_refused(tmp_path):
    (tmp_path / "class.zip").write_bytes(zipped({"ada/steer.c": b"a"})[:-9])
    with pytest.raises(RequestError, match=r"class\.zip cannot be read"):
        handed_in(tmp_path / "class.zip")


def test_no_control_character_reaches_a_csv():
    signs = "".join(map(chr, [*range(32), *range(127, 160), 0x202E]))
    heading, row = Sheet("", ["name"], 1, [[f"\t=Zoë\N{NBSP}{signs}"]]).csv().splitlines()
    assert (heading, row[:8]) == ("name", "'\\t=Zoë\N{NBSP}")
    assert not set(row) & set(signs)
