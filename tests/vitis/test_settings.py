import re
import subprocess

import pytest

from bitstreams.vitis.settings import write_settings
from facesieve.engines.card.boards import BOARDS
from sim.csim.simulator import BUILDS, build_named
from sim.rtl import SOURCES


def test_link_settings_of_the_small_build(tmp_path):
    write_settings(build_named("small"), tmp_path)
    lines = (tmp_path / "link.cfg").read_text().splitlines()
    assert lines[1:4] == ["kernel_frequency=0:200", "", "[connectivity]"]
    assert [line for line in lines if line.startswith(("sp=", "stream_connect="))] == [
        "sp=facesieve_feed_1.job:HBM[3]",
        "sp=facesieve_scan0_1.bank0:HBM[0]",
        "sp=facesieve_scan1_1.bank0:HBM[1]",
        "sp=facesieve_scan1_1.bank1:HBM[2]",
        "sp=facesieve_write_1.results:HBM[4]",
        "stream_connect=facesieve_feed_1.settings:facesieve_sort_1.settings:32",
        "stream_connect=facesieve_feed_1.job0:facesieve_scan0_1.job:32",
        "stream_connect=facesieve_feed_1.job1:facesieve_scan1_1.job:32",
        "stream_connect=facesieve_scan0_1.keys:facesieve_sort_1.keys0:32",
        "stream_connect=facesieve_scan1_1.keys:facesieve_sort_1.keys1:32",
        "stream_connect=facesieve_sort_1.sorted:facesieve_write_1.sorted:32",
        "stream_connect=facesieve_feed_1.job_sum:facesieve_write_1.job_sum:32",
        "stream_connect=facesieve_scan0_1.lane_sums:facesieve_write_1.lane_sums0:32",
        "stream_connect=facesieve_scan1_1.lane_sums:facesieve_write_1.lane_sums1:32",
    ]


@pytest.mark.parametrize("board", BOARDS)
@pytest.mark.parametrize("name", BUILDS)
def test_each_master_has_a_channel_and_no_stream_skips_an_slr(name, board, tmp_path):
    build = build_named(name, board)
    write_settings(build, tmp_path)
    text = (tmp_path / "link.cfg").read_text()
    assert sorted(map(int, re.findall(r"HBM\[(\d+)\]", text))) == list(range(build.lane_count + 2))
    slr = {unit: int(number) for unit, number in re.findall(r"slr=(\w+):SLR(\d)", text)}
    assert sorted(slr) == sorted(re.findall(r"nk=\w+:1:(\w+)", text))
    links = re.findall(r"stream_connect=(\w+)\.\w+:(\w+)\.", text)
    assert {abs(slr[source] - slr[sink]) for source, sink in links} <= {0, 1}
    assert max(slr.values()) < (2 if board == "u50" else 3)


def test_the_middle_build_sits_in_one_slr(tmp_path):
    write_settings(build_named("one-slr"), tmp_path)
    placed = re.findall(r"slr=facesieve_(\w+)_1:(\w+)", (tmp_path / "link.cfg").read_text())
    assert dict(placed) == dict.fromkeys(("feed", "scan0", "write", "sort"), "SLR0")


@pytest.mark.parametrize("name", ["small", "one-slr", "u280-int8"])
def test_the_wrapper_has_just_the_linked_streams_and_fits_the_sorter(name, tmp_path):
    write_settings(build_named(name), tmp_path)
    wrapper = tmp_path / "facesieve_sort.v"
    linked = re.findall(r"facesieve_sort_1\.(\w+)", (tmp_path / "link.cfg").read_text())
    assert sorted(re.findall(r"wire (\w+)_tvalid", wrapper.read_text())) == sorted(linked)
    lint = ["verilator", "--lint-only", "-Wall", "-Wno-UNUSED", "-Wno-PINCONNECTEMPTY"]
    subprocess.run([*lint, "--top-module", "facesieve_sort", *SOURCES, wrapper], check=True)
