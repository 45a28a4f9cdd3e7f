"""Builds the engine. scripts/setup runs it.

    scons                 the Python extension
    scons tests           the native test programs too
    scons portable        the extension for Python's stable ABI; scripts/build_wheel.py packs it
    scons sanitize=1 ...  the same under ASan and UBSan, in a folder of its own
    scons strict=1        warnings are errors, and there are line numbers, as for scripts/test
    scons pgo=train|use   a profile-guided extension with LTO; scripts/optimise runs both steps
"""

import functools
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import capstone
import nanobind

sanitize = ARGUMENTS.get("sanitize") == "1"
strict = ARGUMENTS.get("strict") == "1"
pgo = ARGUMENTS.get("pgo")
out = Path("build", "sanitize" if sanitize else "pgo" if pgo else "release")
capstone_dir = Path(capstone.__file__).parent
nanobind_dir = Path(nanobind.__file__).parent

SetOption("num_jobs", len(os.sched_getaffinity(0)))
SConsignFile(str(out.absolute() / "signatures"))
VariantDir(str(out), ".", duplicate=False)

env = Environment(
    ENV=os.environ,
    CXX=os.environ.get("CXX", "g++"),
    CXXFLAGS=["-std=c++20", "-O2", "-fPIC", "-fvisibility=hidden"]
    + ["-fno-stack-protector", "-fcf-protection=none"],
    CPPPATH=["#src", "#tests/native"],
    LIBS=[File(str(capstone_dir / "lib/libcapstone.so"))],
    CXXCOMSTR="compile $SOURCE",
    LINKCOMSTR="link $TARGET",
)
for folder in (
    capstone_dir / "include",
    nanobind_dir / "include",
    nanobind_dir / "ext/robin_map/include",
    sysconfig.get_path("include"),
):
    env.Append(CXXFLAGS=["-isystem", str(folder)])
if sanitize:
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-Og", "-g1"]
    env.Append(CXXFLAGS=flags, LINKFLAGS=flags)
if pgo:
    guidance = {"train": ["-fprofile-generate"], "use": ["-fprofile-use", "-flto=auto"]}[pgo]
    # Code that the training never reached is optimised as usual, not for size.
    flags = [*guidance, "-fprofile-partial-training", "-Wno-missing-profile", "-O2"]
    env.Append(CXXFLAGS=flags, LINKFLAGS=flags)
nanobind_runtime = env.Object(str(out / "nanobind.o"), str(nanobind_dir / "src/nb_combined.cpp"))

env = env.Clone()
env.Append(CXXFLAGS=["-Wall", "-Wextra", "-Wshadow"])
if strict:
    env.Append(CXXFLAGS=["$(", "-Werror", "-g1", "$)"])  # so bracketed, no reason to rebuild
env.Tool("compilation_db")
database = env.CompilationDatabase(str(out / "compile_commands.json"))


def find_xbyak(env, folder):
    """Its headers are the system's, or else unpacked from Debian's package, which needs no root."""
    question = b"#if !__has_include(<xbyak/xbyak.h>)\n#error\n#endif"
    ask = [*env["CXX"].split(), "-E", "-xc++", "-"]
    if subprocess.run(ask, input=question, capture_output=True).returncode == 0:
        return True
    if not (folder / "usr").exists():
        (folder / "partial").mkdir(parents=True, exist_ok=True)
        apt = "apt-get -qq -o Dir::State::Lists=$PWD -o Dir::Cache=$PWD -o Debug::NoLocking=1"
        fetch = f"{apt} update; {apt} download libxbyak-dev && dpkg-deb -x libxbyak-dev*.deb ."
        subprocess.run(fetch, shell=True, cwd=folder, capture_output=True)
    env.Append(CXXFLAGS=["-isystem", str(folder / "usr/include")])
    return (folder / "usr").exists()


# What most files of a folder include, besides the standard headers. The longest match counts.
COMMON_HEADERS = {
    "src": [],
    "src/arch/x86/insts": ["arch/x86/insts/handlers.hh"],
    "src/cpu": ["cpu/wrong_path.hh"],
    "src/jit/x86_64": ["jit/x86_64/timing_code.hh"],
    "src/sim": ["cpu/wrong_path.hh"],
}
STANDARD = "algorithm array deque functional map memory optional random set span string vector"


@functools.cache
def precompiled(*own):
    """Parsing headers is half of the build."""
    lines = [f"#include <{name}>" for name in (*STANDARD.split(), *own)]
    header = env.Textfile(str(out / f"before_{Path(*own or ['all']).stem}.hh"), lines)
    command = Action("$CXX $CXXFLAGS $_CCCOMCOM -x c++-header $SOURCE -o $TARGET", "compile $SOURCE")
    return header[0], env.Command(f"{header[0]}.gch", header, command, source_scanner=CScanner)


def compiled(path):
    """This hides a missing include, which clang-tidy then finds."""
    folder = next((str(each) for each in path.parents if str(each) in COMMON_HEADERS), None)
    if not folder:
        return env.Object(str(out / path))
    header, product = precompiled(*COMMON_HEADERS[folder])
    # A precompiled header loses the pragma with which Xbyak silences that warning.
    flags = [*env["CXXFLAGS"], "$(", "-include", header.path, "-Wno-array-bounds", "$)"]
    made = env.Object(str(out / path), CXXFLAGS=flags)
    env.Requires(made, product)
    return made


def objects(paths):
    return list(map(compiled, sorted(paths)))


binding = set(Path("src/sim/binding").glob("*.cc"))
unused = {Path("src/jit/no_generator.cc")}
if not find_xbyak(env, Path("build", "xbyak")):
    print("Xbyak is missing, so the engine will be slower. Install libxbyak-dev.", file=sys.stderr)
    unused = set(Path("src/jit/x86_64").glob("*.cc"))
engine = objects(set(Path("src").rglob("*.cc")) - binding - unused)

# The package imports capstone first, which satisfies the extension's need for its library.
extension = env.Program(
    str(out / "_engine.so" if sanitize else "src/python/wrongpath/_engine.so"),
    engine + objects(binding) + [nanobind_runtime],
    LINKFLAGS=[*env["LINKFLAGS"], "-shared"],
)
Default(extension)

# nanobind's own runtime needs more than the stable ABI of 3.11, so this takes it from a package.
stable = {"Py_LIMITED_API": "0x030B0000", "NB_BACKEND_MODULE": "nanobind_backend"}
portable = [
    env.Object(str(out / "portable" / f"{path.stem}.o"), str(out / path), CPPDEFINES=stable)
    for path in sorted(binding)
]
flags = [*env["LINKFLAGS"], "-shared", "-s"]
Alias("portable", env.Program(str(out / "portable/_engine.abi3.so"), engine + portable, LINKFLAGS=flags))

# Programs look for Capstone under its SONAME, which the wheel does not provide as a file.
soname = env.Command(
    str(out / "lib/libcapstone.so.5"), env["LIBS"], "ln -sf ${SOURCE.abspath} $TARGET"
)
programs = [
    env.Program(
        str(out / folder.name), engine + objects(folder.glob("*.cc")), RPATH=[soname[0].dir.abspath]
    )
    for folder in Path("tests/native").iterdir()
    if folder.is_dir()
]
Alias("portable", soname)
Alias("tests", [extension, programs, soname, database])
