"""The report check, on reports made up here in the layout that Vitis HLS 2023.2 writes."""

import pytest

from bitstreams.vitis import check
from bitstreams.vitis.settings import source_of
from sim.csim.simulator import build_named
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
    DSPs:  2664
"""


@pytest.fixture
def verdict(tmp_path, capsys):
    """Checks good reports for the small build, but for the changes given to facesieve_scan0's."""

    def run(intervals=(), free_luts=(400_000, 300_000), **changes):
        slrs = "".join(SLR.format(*slr) for slr in enumerate(free_luts))
        (tmp_path / "platform.txt").write_text(f"Total\n=====\n  LUTs:  9\n\nPer SLR\n=======\n{slrs}\n")
        for kernel in build_named("small").kernels:
            figures = {"period": 3.65, "dsp": 72, "lut": 9000}
            loops = dict.fromkeys(check.pipelined_loops(f"{source_of(kernel.name)[0]}.cpp"), 1)
            if kernel.name == "facesieve_scan0":
                figures.update(changes)
                loops.update(intervals)
            folder = tmp_path / kernel.name / "solution" / "syn" / "report"
            folder.mkdir(parents=True)
            (folder / f"{kernel.name}_csynth.xml").write_text(REPORT.format(loops="", **figures))
            for label, interval in loops.items():
                loop = LOOP.format(label, interval) if interval else ""
                (folder / f"f_Pipeline_{label}_csynth.xml").write_text(REPORT.format(loops=loop, **figures))
        return check.main(ROOT / "bitstreams/small/build.toml", tmp_path), *capsys.readouterr()

    return run


def test_good_reports_pass(verdict):
    status, output, errors = verdict()
    assert (status, errors) == (0, "")
    assert "facesieve_scan1: 3.65 ns, 9,000 LUTs, 72 DSPs" in output
    assert "of the platform's 300,000 LUTs" in output


def test_a_pipeline_that_is_not_free_running_is_noted(verdict, tmp_path):
    (tmp_path / "facesieve_scan0.log").write_text(
        "WARNING: Disabling free running pipeline on 'scan_words'\n"
    )
    status, output, _ = verdict()
    assert status == 0
    assert "note: Disabling free running pipeline on 'scan_words'" in output


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"intervals": {"scan_words": 2}}, "facesieve_scan0: loop outer_scan_words has II = 2, not 1"),
        ({"intervals": {"scan_rounds": None}}, "facesieve_scan0: loop scan_rounds is not pipelined"),
        ({"period": 5.2}, "a path takes 5.2 ns, too long for 200 MHz"),
        ({"dsp": 2000}, "SLR0 uses 75.1% of its DSPs, and the budget is 75%"),
        ({"lut": 240_000}, "of its LUTs, and the budget is 60%"),
        ({"free_luts": (50_000, 300_000)}, "of its LUTs, and the budget is 60%"),
        ({"free_luts": (400_000,)}, "lists 1 SLRs, too few for small"),
        ({"lut": "-"}, "has no number for AreaEstimates/Resources/LUT"),
    ],
)
def test_a_miss_fails_and_is_named(verdict, changes, message):
    status, _, errors = verdict(**changes)
    assert status == 1
    assert message in errors
    assert errors.count("missed:") == 1


def test_no_reports_is_a_failure(tmp_path, capsys):
    assert check.main(ROOT / "bitstreams/small/build.toml", tmp_path) == 1
    assert "cannot read" in capsys.readouterr().err


def test_every_pipeline_pragma_in_the_source_is_found():
    sources = [path.read_text() for path in (ROOT / "hls").glob("*.*")]
    labels = set().union(*(check.pipelined_loops(f"{kernel}.cpp") for kernel in ("feed", "scan", "write")))
    assert len(labels) == sum(source.count("#pragma HLS pipeline") for source in sources)
