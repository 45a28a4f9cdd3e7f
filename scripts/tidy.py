"""Runs clang-tidy on C and C++ files in parallel, skipping those that passed as they are now."""

import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from wrongpath.guest.cache import cache_root, digest, run_tool
from wrongpath.guest.programs import FLAGS, INCLUDE
from wrongpath.labs.catalogue import COMMON, LABS_FOLDER
from wrongpath.workers import available_cpus

PASSED = cache_root() / "tidy"
ONLY_GCC_BUILDS = ("-Werror", "-Wno-unknown-attributes")
DATABASE = Path("build/release/compile_commands.json")


def flags_for(source: Path, commands: dict[Path, str]) -> list[str]:
    if source.suffix == ".c":
        folders = [INCLUDE, COMMON]
        if source.parts[0] == "labs":
            folders = [source.parents[1] / "harness", LABS_FOLDER / "common", COMMON, INCLUDE]
        flags = (flag for flag in FLAGS if flag != "-static")
        return ["gcc", *flags, *(f"-I{folder}" for folder in folders), *ONLY_GCC_BUILDS]
    if source.is_relative_to("tests/programs/classroom"):
        return ["g++", "-std=c++20", f"-I{INCLUDE}", f"-I{COMMON}", "-Wall", *ONLY_GCC_BUILDS]
    if source not in commands:  # a policy
        return ["g++", "-std=c++20", "-Isrc", "-Wall", "-Wextra", "-Werror"]
    words = shlex.split(commands[source])
    for option in {"-o", "-include"} & set(words):  # the latter is a precompiled header
        del words[words.index(option) : words.index(option) + 2]
    return [word for word in words if word not in ("-c", str(source))]


def check(source: Path, compiler: list[str], settings: str) -> bool:
    # Comments stay in, because they can silence a check.
    stamp = PASSED / digest([settings, run_tool([*compiler, "-E", "-C", "-P", source])])
    if stamp.exists():
        return True
    command = ["clang-tidy", "--quiet", str(source), "--", *compiler[1:]]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        print(done.stdout or done.stderr, flush=True)
    else:
        stamp.touch()
    return done.returncode == 0


def main() -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    commands = {Path(entry["file"]): entry["command"] for entry in json.loads(DATABASE.read_text())}
    settings = Path(".clang-tidy").read_text() + run_tool(["clang-tidy", "--version"])
    sources = [path for path in map(Path, sys.argv[1:]) if path.suffix in (".c", ".cc")]
    with ThreadPoolExecutor(available_cpus()) as pool:
        passed = list(pool.map(lambda s: check(s, flags_for(s, commands), settings), sources))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} files are clean")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
