"""Faults to plant in the C++, the RTL and the CPU's kernels, each with the tests that must catch it."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


@dataclass(frozen=True)
class Mutant:
    name: str
    file: str
    old: str
    new: str
    tests: list[str]  # pytest's arguments
    make: list[str] = field(default_factory=list)  # what they need built

    def plant(self, source: str) -> str:
        if source.count(self.old) != 1:
            raise ValueError(f"mutant '{self.name}': {self.file} must contain {self.old!r} exactly once")
        return source.replace(self.old, self.new)


def load() -> list[Mutant]:
    """Those in the TOML files beside this one."""
    files = sorted(Path(__file__).parent.glob("*.toml"))
    return [
        Mutant(**row) for file in files for row in tomllib.loads(file.read_text(encoding="utf-8"))["mutant"]
    ]
