"""The report check, on reports made up here in the layouts that Vitis HLS and Vivado write."""

import pytest

from bitstreams.vitis import check
from bitstreams.vitis.settings import source_of, write_settings
from facesieve.engines.card.build import SORTER
from sim.csim.simulator import build_named
from sim.model import estimate
from sim.rtl import ROOT

REPORT = """<profile><PerformanceEstimates>
<SummaryOfTimingAnalysis><unit>ns</unit><EstimatedClockPeriod>{period}</EstimatedClockPeriod></SummaryOfTimingAnalysis>
<SummaryOfLoopLatency>{loops}</SummaryOfLoopLatency></PerformanceEstimates>
<AreaEstimates><Resources><DSP>{dsp}</DSP><FF>9</FF><LUT>{lut}</LUT><BRAM_18K>30</BRAM_18K></Resources>
<AvailableResources><DSP>9024</DSP><LUT>1303680</LUT></AvailableResources></AreaEstimates></profile>"""
LOOP = "<outer><TripCount>4</TripCount><outer_{0}><PipelineII>{1}</PipelineII></outer_{0}></outer>"
SLR = """  SLR{0}:
    LUTs:  {1}
    FFs:   800000
    BRAMs: 600
    URAMs: 320
    DSPs:  {2}
"""
BURST = (
    "INFO: [HLS 214-115] Multiple burst reads of variable length and bit width {1} in loop 'read_bank'"
    "(lane.h:27:3) has been inferred on bundle 'gmem{0}'.\n"
)
UTILISATION = """| CLB LUTs*      | 31000 |     0 |   1303680 |  2.38 |
|   LUT as Logic | 20000 |     0 |   1303680 |  1.53 |
| CLB Registers  | 19000 |     0 |   2607360 |  0.73 |
| Block RAM Tile |   1.5 |     0 |      2016 |  0.07 |
| DSPs           |     0 |     0 |      9024 |  0.00 |
"""
BUILD = build_named("small")


@pytest.fixture
def verdict(tmp_path, capsys):
    """Checks good reports for the small build, but for the changes given to facesieve_scan1's."""

    def run(intervals=(), slrs=((400_000, 2664), (300_000, 2664)), bursts=(512, 512), slack="0.9", **changes):
        write_settings(BUILD, tmp_path)
        free = "".join(SLR.format(n, *slr) for n, slr in enumerate(slrs))
        (tmp_path / "platform.txt").write_text(f"Total\n=====\n  LUTs:  9\n\nPer SLR\n=======\n{free}\n")
        (tmp_path / SORTER).mkdir()
        (tmp_path / SORTER / "slack.txt").write_text(f"{slack}\n")
        (tmp_path / SORTER / "utilisation.rpt").write_text(UTILISATION)
        for name, designed in estimate.kernels(BUILD).items():
            figures = {"period": 3.65, "dsp": designed.dsp, "lut": 9000, "log": "", "bursts": [512]}
            loops = dict.fromkeys(check.pipelined_loops(f"{source_of(name)[0]}.cpp"), 1)
            if name == "facesieve_scan1":
                figures.update(changes, bursts=bursts)
                loops.update(intervals)
            write_reports(tmp_path / name, figures, loops)
        return check.main(tmp_path), *capsys.readouterr()

    return run


def write_reports(kernel, figures, loops):
    folder = kernel / "project" / "solution" / "syn" / "report"
    folder.mkdir(parents=True)
    (folder / f"{kernel.name}_csynth.xml").write_text(REPORT.format(loops="", **figures))
    for label, interval in loops.items():
        loop = LOOP.format(label, interval) if interval else ""
        (folder / f"f_Pipeline_{label}_csynth.xml").write_text(REPORT.format(loops=loop, **figures))
    bursts = "".join(BURST.format(*burst) for burst in enumerate(figures["bursts"]))
    (kernel / "csynth.log").write_text(bursts + figures["log"])


def test_good_reports_pass(verdict):
    status, output, errors = verdict()
    assert (status, errors) == (0, "")
    assert "facesieve_scan1: 3.65 ns, 9,000 LUTs" in output
    assert "facesieve_sort: 4.1 ns, 31,000 LUTs, 0 DSPs" in output
    assert "note" not in output


@pytest.mark.parametrize(
    ("changes", "note"),
    [
        ({"log": "WARNING: Disabling free running pipeline on 'scan_words'"}, "pipeline on 'scan_words'"),
        ({"lut": 240_000}, "note: SLR1 is over its budget for LUTs, which is 60%"),
        ({"slrs": ((50_000, 2664), (300_000, 2664))}, "note: SLR0 is over its budget for LUTs"),
    ],
)
def test_what_may_be_harmless_is_only_noted(verdict, changes, note):
    status, output, _ = verdict(**changes)
    assert status == 0
    assert note in output


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"intervals": {"scan_words": 2}}, "facesieve_scan1: loop outer_scan_words has II = 2, not 1"),
        ({"intervals": {"scan_rounds": None}}, "facesieve_scan1: loop scan_rounds is not pipelined"),
        ({"period": 5.2}, "facesieve_scan1: a path takes 5.2 ns, too long for 200 MHz"),
        ({"slack": "-0.25"}, "facesieve_sort: a path takes 5.25 ns"),
        ({"slack": ""}, "cannot read the reports in"),
        ({"dsp": 274}, "facesieve_scan1: it takes 274 DSPs"),
        ({"dsp": 18}, "facesieve_scan1: it takes 18 DSPs"),
        ({"bursts": [512]}, "facesieve_scan1: lane 1 has no 512-bit read burst"),
        ({"bursts": [32, 512]}, "facesieve_scan1: lane 0 has no 512-bit read burst"),
        ({"slrs": ((400_000, 2664), (300_000, 150))}, "SLR1 is over its budget for DSPs"),
        ({"slrs": ((400_000, 2664),)}, "lists 1 SLRs, too few for small"),
        ({"lut": "-"}, "has no number for AreaEstimates/Resources/LUT"),
    ],
)
def test_a_miss_fails_and_is_named(verdict, changes, message):
    status, _, errors = verdict(**changes)
    assert status == 1
    assert message in errors
    assert errors.count("missed:") == 1


def test_no_reports_is_a_failure(tmp_path, capsys):
    write_settings(BUILD, tmp_path)
    assert check.main(tmp_path) == 1
    assert "cannot read" in capsys.readouterr().err


def test_every_pipeline_pragma_in_the_source_is_found():
    sources = [path.read_text() for path in (ROOT / "hls").glob("*.*")]
    labels = set().union(*(check.pipelined_loops(f"{kernel}.cpp") for kernel in ("feed", "scan", "write")))
    assert len(labels) == sum(source.count("#pragma HLS pipeline") for source in sources)
