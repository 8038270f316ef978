import json
from dataclasses import replace

import pytest

from facesieve import EngineError
from facesieve.engines.card.build import Build
from sim.csim.simulator import BUILDS, build_named


@pytest.mark.parametrize("name", BUILDS)
def test_every_master_has_its_own_bank_and_every_stream_one_link(name):
    build = build_named(name)
    assert Build.from_json(build.to_json()) == build
    banks = [port.bank for kernel in build.kernels for port in kernel.ports]
    assert sorted(banks) == list(range(build.lane_count + 2))
    ends = [end for link in build.links for end in (link[0:2], link[2:4]) if end[0] != "facesieve_sort"]
    assert sorted(ends) == sorted((kernel.name, port) for kernel in build.kernels for port in kernel.streams)


@pytest.mark.parametrize(
    "change",
    [
        {"values": "int4"},
        {"lanes": ()},
        {"lanes": (11,)},
        {"lanes": (1, 1, 1, 1)},
        {"queries": 5},
        {"depth": 1},
    ],
)
def test_a_build_that_cannot_work_is_refused(change):
    with pytest.raises(EngineError, match=r"build small: .* must"):
        replace(build_named("small"), **change)


def test_another_layout_version_is_refused_whatever_its_fields():
    with pytest.raises(EngineError, match=r"layout version 1 .* rebuild"):
        Build.from_json(json.dumps({"layout": 1, "engines": 4}))


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"layout": 3}', b"\xff"])
def test_a_foreign_description_is_refused(text):
    with pytest.raises(EngineError, match="does not describe a facesieve build"):
        Build.from_json(text)


def test_a_misspelt_parameter_names_its_file(tmp_path):
    (tmp_path / "build.toml").write_text('board = "u50"\nlane = [1]')
    with pytest.raises(EngineError, match=r"build\.toml.*lane"):
        Build.from_toml(tmp_path / "build.toml")


@pytest.mark.parametrize(
    ("line", "message"),
    [('depth = "16"', "depth must be a whole number, with no quotes, not '16'"), ("lanes = 3", "a list")],
)
def test_a_parameter_of_the_wrong_type_is_named(line, message, tmp_path):
    (tmp_path / "build.toml").write_text(line)
    with pytest.raises(EngineError, match=message):
        Build.from_toml(tmp_path / "build.toml")
