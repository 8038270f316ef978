"""What `make xclbin` prints at its end, from an xclbin and reports made up here."""

from bitstreams.vitis.summary import summary
from facesieve.engines.card.xclbin import Section
from sim.csim.simulator import build_named
from sim.virtual_card.xclbin import clocks, package, sections

BUILD = build_named("u280-int8")
KERNELS = """+---------------------+------------------+
| Name                | LUT              |
| User Budget         | 990000 [100.00%] |
|    Used Resources   | 330000 [ 33.33%] |
| facesieve_feed      |   3000 [  0.30%] |
"""
SLRS = """|   Site Type    |  SLR0  |  SLR1  | SLR0 % | SLR1 % |
| CLB LUTs       | 250000 | 120000 |  56.86 |  27.78 |
|   LUT as Logic | 200000 | 100000 |  45.49 |  23.15 |
"""


def printed(folder, contents):
    (folder / "facesieve.xclbin").write_bytes(package(contents, BUILD.platform))
    return "\n".join(summary(folder / "facesieve.xclbin"))


def test_a_lowered_clock_and_the_utilisation_are_shown(tmp_path):
    reports = tmp_path / "reports" / "link" / "imp"
    reports.mkdir(parents=True)
    (reports / "impl_1_kernel_util_routed.rpt").write_text(KERNELS)
    (reports / "impl_1_slr_util_routed.rpt").write_text(SLRS)
    text = printed(tmp_path, sections(BUILD, b"") | {Section.CLOCK_FREQ_TOPOLOGY: clocks(250, 429)})
    assert "Kernel clock: 250 MHz\nHBM clock: 429 MHz, LOWERED from 450\n" in text
    assert "330000 [ 33.33%]" in text
    assert "56.86" in text
    assert "facesieve_feed" not in text
    assert "LUT as Logic" not in text


def test_what_is_missing_is_said_and_is_no_failure(tmp_path):
    text = printed(tmp_path, {Section.USER_METADATA: BUILD.to_json().encode()})
    assert "Kernel clock: not recorded" in text
    assert "There is no slr_util_routed.rpt" in text
    assert text.endswith(f"export FACESIEVE_XCLBIN={tmp_path}/facesieve.xclbin")
