"""Turns a build.toml into what the compilers read: `python -m sim.csim.parameters TOML FOLDER [BOARD]`."""

import sys
from itertools import accumulate
from pathlib import Path

from facesieve.engines.card.build import LINK_DEPTH, QUEUED_ROWS, QUEUED_WORDS, Build


def _each(count: int) -> str:
    return " ".join(f"X({n})" for n in range(count))


def _braces(numbers: tuple[int, ...]) -> str:
    return "{" + ", ".join(map(str, numbers)) + "}"


def header(build: Build) -> str:
    each_lane = "\n".join(f"#define EACH_LANE_{n}(X) {_each(lanes)}" for n, lanes in enumerate(build.lanes))
    return f"""\
// Generated from bitstreams/{build.name}/build.toml.
#pragma once

constexpr bool HALF_PRECISION = {str(build.values == "float16").lower()};
constexpr int QUERIES = {build.queries};
constexpr int DEPTH = {build.depth};
constexpr int LANES = {build.lane_count};
constexpr int UNIT_LANES[] = {_braces(build.lanes)};
constexpr int UNIT_FIRST_LANE[] = {_braces((0, *accumulate(build.lanes[:-1])))};
constexpr int LINK_DEPTH = {LINK_DEPTH};
constexpr int QUEUED_WORDS = {QUEUED_WORDS};
constexpr int QUEUED_ROWS = {QUEUED_ROWS};
constexpr unsigned FINGERPRINT = {build.fingerprint:#010x};

#define UNITS {len(build.lanes)}
#define RESULT_WORDS {build.result_words}
#define EACH_UNIT(X) {_each(len(build.lanes))}
{each_lane}
#define BUILD_JSON R"({build.to_json()})"
"""


def main(toml: str, folder: str, board: str | None = None) -> None:
    build = Build.from_toml(toml, board)
    files = {
        "parameters.h": header(build),
        "build.json": build.to_json(),
        "sorter.args": " ".join(f"-G{name}={value}" for name, value in build.sorter_parameters.items()),
    }
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        Path(folder, name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
