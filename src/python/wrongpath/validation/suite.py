"""Four real programs and their inputs, for measuring both speed and accuracy."""

import random
import subprocess
from pathlib import Path

BUSYBOX = "/bin/busybox"


def write_text(path: Path, rng: random.Random) -> None:
    """60,000 lines of six words, drawn by Zipf's law from 4,000."""
    vocabulary = [
        "".join(rng.choices("etaoinshrdlucmfw", k=rng.randint(2, 9))) for _ in range(4000)
    ]
    zipf = [1 / (rank + 1) for rank in range(len(vocabulary))]
    stream = iter(rng.choices(vocabulary, zipf, k=360_000))
    with path.open("w") as file:
        for line in zip(*[stream] * 6, strict=True):
            print(*line, file=file)


def write_source(path: Path, rng: random.Random) -> None:
    """Sixteen functions, each a loop around a switch."""
    with path.open("w") as file:
        for number in range(16):
            file.write(f"long f{number}(long *a, int n) {{ long s = {number};")
            file.write(f" for (int i = 0; i < n; i++) switch (a[i] % {rng.randint(5, 9)}) {{")
            for case in range(5):
                operator, divisor, factor = (
                    rng.choice("+-^|"),
                    rng.randint(2, 7),
                    rng.randint(3, 99),
                )
                file.write(f" case {case}: s {operator}= a[i / {divisor}] * {factor}; break;")
            file.write(" } return s; }\n")


def make_suite(folder: Path) -> dict[str, list[str]]:
    rng = random.Random(2018)
    text, script, source = (folder / name for name in ("words.txt", "count.awk", "unit.c"))
    write_text(text, rng)
    write_source(source, rng)
    script.write_text(
        "{ for (i = 1; i <= NF; i++) n[$i]++ } "
        "END { for (w in n) t += n[w] * length(w); print t }\n"
    )
    cc1 = subprocess.check_output(["gcc", "-print-prog-name=cc1"], text=True).strip()
    return {
        "gzip": [BUSYBOX, "gzip", "-9", "-c", str(text)],
        "sort": [BUSYBOX, "sort", str(text)],
        "awk": [BUSYBOX, "awk", "-f", str(script), str(text)],
        "cc1": [cc1, "-quiet", "-nostdinc", "-O2", str(source), "-o", "-"],
    }
