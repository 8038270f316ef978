"""Which cards and bitstreams open, and for whom."""

import os
from dataclasses import replace
from functools import partial

import pytest

import facesieve as fs
from facesieve.engines.auto import AutoEngine
from facesieve.engines.card.xclbin import Bitstream
from tests.engines.card.virtual.helpers import FULL_XCLBIN, Twins, change, features, repackage
from tests.engines.card.virtual.relay import XCLBIN


def test_a_card_that_another_process_holds(open_card, python):
    with python("print(flush=True); input()") as holder:
        holder.stdout.readline()
        for xclbin in (XCLBIN, FULL_XCLBIN):
            with pytest.raises(fs.EngineError, match="Another process holds it"):
                open_card(xclbin=xclbin)
        with pytest.warns(RuntimeWarning, match="Another process holds it"):
            assert "Another process" in Twins(AutoEngine(open_card)).check().fallback
        holder.communicate("\n")
    assert holder.returncode == 0


def test_closing_frees_the_card_for_another_process(open_card, python):
    with open_card() as engine:
        Twins(engine).check()
    with python("") as other:
        assert other.wait() == 0


def test_engines_that_share_a_card_program_it_once(open_card, panel):
    assert change(panel, lambda: [each.close() for each in (open_card(), open_card())])["programmings"] == 1


@pytest.mark.parametrize(
    ("platform", "message"),
    [
        ("xilinx_u55c_gen3x16_xdma_3_202210_1", "is for a u55c and the card is a virtual-u280"),
        ("xilinx_virtual-u280_gen3x16_xdma_2_202211_1", "shell is not the one"),
    ],
)
def test_a_wrong_bitstream(platform, message, tmp_path, open_card):
    wrong = repackage(tmp_path / "wrong.xclbin", Bitstream.read(XCLBIN).build, platform)
    with pytest.raises(fs.EngineError, match=message):
        open_card(xclbin=wrong)
    with pytest.warns(RuntimeWarning, match=message):
        assert message in Twins(AutoEngine(partial(open_card, xclbin=wrong))).check().fallback


def test_logic_that_is_not_what_its_bitstream_describes(tmp_path, open_card):
    other = repackage(tmp_path / "other.xclbin", replace(Bitstream.read(XCLBIN).build, name="other"))
    with open_card(xclbin=other) as engine:
        with pytest.raises(fs.EngineError, match="card fault"):
            Twins(engine).check()
        with pytest.raises(fs.EngineError, match="another bitstream"):
            open_card()


@pytest.mark.parametrize(
    ("devices", "error"), [([2], fs.EngineError), ([0, 0], fs.InputError), ("0", fs.InputError)]
)
def test_devices_that_are_not_there(devices, error, open_card):
    with pytest.raises(error, match="card"):
        open_card(devices=devices)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_refused_and_the_parent_goes_on(engine):
    twins = Twins(engine, 2001)
    twins.check()
    if not (child := os.fork()):
        try:
            twins.check()
        except fs.EngineError as error:
            engine.close()  # which would erase the rows, if the child could reach them
            os._exit(0 if "fork" in str(error) else 1)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    twins.add(features(1, seed=3))  # sends a tile again, from the memory that the child was given
    twins.check(features(2001, seed=2)[1995:])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_cannot_open_its_parents_card_again(engine, open_card):
    if not (child := os.fork()):
        try:
            open_card().devices[0].check()
        except fs.EngineError as error:
            os._exit(0 if "fork" in str(error) else 1)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
