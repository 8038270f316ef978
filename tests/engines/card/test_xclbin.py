"""Reading a bitstream, and refusing one that cannot work, with no XRT."""

import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import facesieve as fs
from facesieve.engines.card import drivers
from facesieve.engines.card.drivers import misfit
from facesieve.engines.card.xclbin import Bitstream, Section
from sim.csim.simulator import BUILDS, build_named
from sim.virtual_card.xclbin import package, sections, shell

BUILD = build_named("small")
GOOD = package(sections(BUILD, b"logic"), BUILD.platform)


def described(**changes):
    description = json.dumps(json.loads(BUILD.to_json()) | changes).encode()
    return package({Section.USER_METADATA: description}, BUILD.platform)


def read(folder, content):
    (folder / "a.xclbin").write_bytes(content)
    return Bitstream.read(folder / "a.xclbin")


@pytest.mark.parametrize("name", BUILDS)
def test_a_bitstream_gives_its_build(name, tmp_path):
    build = build_named(name)
    bitstream = read(tmp_path, package(sections(build, b"logic"), shell(build)))
    assert (bitstream.build, bitstream.target) == (build, "virtual")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not an xclbin"),
        (b"version https://git-lfs", "not an xclbin"),
        (GOOD[:100], "cut short"),
        (GOOD[:-8], "cut short"),
        (package({Section.BITSTREAM: b"vadd"}, BUILD.platform), "not a facesieve bitstream"),
        (package({Section.USER_METADATA: b"\xff notes"}, BUILD.platform), "does not describe"),
        (package({Section.USER_METADATA: b"[" * 30_000}, BUILD.platform), "does not describe"),
        (described(layout=0), "layout version 0"),
        (described(queries=3), "queries must be even"),
    ],
    ids=range(9),
)
def test_a_wrong_file_is_refused(content, message, tmp_path):
    with pytest.raises(fs.EngineError, match=f"a.xclbin: .*{message}"):
        read(tmp_path, content)


@given(place=st.integers(0, 700) | st.integers(len(GOOD) - 200, len(GOOD) - 1), byte=st.integers(0, 255))
def test_damage_raises_nothing_but_an_engine_error(place, byte, tmp_path):
    try:
        bitstream = read(tmp_path, GOOD[:place] + bytes([byte]) + GOOD[place + 1 :])
    except fs.EngineError:
        return
    assert bitstream.build.lane_count > 0


@pytest.mark.parametrize(
    ("mode", "variable", "card", "message"),
    [
        (0, None, "xilinx_u280_gen3x16_xdma_base_1", None),
        (0, None, "xilinx_u55c_gen3x16_xdma_base_3", "is for a u280 and the card is a u55c"),
        (0, "hw_emu", BUILD.platform, "Unset it"),
        (4, None, BUILD.platform, "make hw-emu"),
        (6, "sw_emu", BUILD.platform, "make hw-emu"),
        (6, "hw_emu", BUILD.platform, None),
    ],
)
def test_a_bitstream_must_suit_the_card_or_the_emulator(mode, variable, card, message, tmp_path, monkeypatch):
    monkeypatch.delenv("XCL_EMULATION_MODE", raising=False)
    if variable:
        monkeypatch.setenv("XCL_EMULATION_MODE", variable)
    reason = misfit(read(tmp_path, package(sections(BUILD, b""), BUILD.platform, mode)), card)
    assert message in reason if message else reason is None


def test_the_emulator_is_not_opened_just_for_a_look(monkeypatch):
    monkeypatch.setenv("XCL_EMULATION_MODE", "hw_emu")
    monkeypatch.setattr(drivers, "driver_class", lambda _: None)
    assert list(drivers.shells("xrt")) == ["emulated"]


def test_what_is_missing_is_named(tmp_path, monkeypatch):
    path = read(tmp_path, GOOD).path
    monkeypatch.setitem(sys.modules, "pyxrt", None)
    with pytest.raises(fs.EngineError, match=r"pyxrt.*setup\.sh"):
        fs.CardEngine(path)
    with pytest.raises(fs.EngineError, match=r"b\.xclbin: No such file"):
        fs.CardEngine(tmp_path / "b.xclbin")
    with pytest.raises(fs.InputError, match='"xrt" or "pynq"'):
        fs.CardEngine(path, driver="opencl")
