"""The values that name a predictor: the vendor's model, a shipped design, or a user's file."""

import os
from pathlib import Path

from wrongpath.files import ROOT
from wrongpath.parameters.kinds import Kind

VENDOR = "vendor"
SHIPPED = ROOT / "configs" / "predictors"
KEYS = {"direction.kind": ("gshare", "perceptron", "tage-sc-l"), "indirect.kind": ("ittage",)}
SUFFIXES = (".cc", ".cpp", ".cxx")


class DesignName(Kind):
    """The engine gets nothing: it is handed the compiled design."""

    def __init__(self, key: str) -> None:
        self.words = (VENDOR, *KEYS[key])

    @property
    def expected(self) -> str:
        return f"one of {', '.join(self.words)}, or a file of C++ that ends in .cc"

    def parse(self, given: object) -> str:
        text = str(given).strip()
        if is_file(text) and "\0" not in text:
            return os.path.expanduser(text)  # noqa: PTH111 (Path raises for an unknown user)
        return self.words[self.words.index(text.lower().replace("_", "-"))]


def is_file(value: object) -> bool:
    return str(value).endswith(SUFFIXES)


def file_of(value: str) -> Path:
    return Path(value) if is_file(value) else SHIPPED / f"{value.replace('-', '_')}.cc"
