"""The Make targets and Tcl scripts, with stand-ins for AMD's tools. They show the plumbing and no more."""

import os
import re
import shutil
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from facesieve.cli.bench import Line
from facesieve.cli.output import emit
from sim.csim.simulator import build_named
from sim.scratch import copy_tree, make
from sim.virtual_card.xclbin import package, sections

# Logs its call and makes its output. Yosys has a Tcl interpreter, which runs any script.
TOOL = """#!/bin/sh
echo "$(basename "$0") $* [$TARGET$MAKEFLAGS]" >> {log}
echo "$VERDICT"
while [ $# -gt 0 ]; do
  case $1 in
    -f|--tcl|-source) SCRIPT=$2 yosys -q -c {tcl} >> {log} || exit 1;;
    --output) cp {xclbin} "$2";;
  esac
  shift
done
"""
# Logs each of AMD's commands, and makes the .xo that one names.
TCL = """proc unknown args {
    puts $args
    if {[lindex $args 0] in {export_design package_xo}} {close [open [lsearch -inline $args *.xo] w]}
}
source $::env(SCRIPT)
"""
TOOLS = ("v++", "vitis_hls", "vitis-run", "vivado", "xclbinutil", "emconfigutil", "platforminfo")


@pytest.fixture
def tree(tmp_path):
    return copy_tree(tmp_path)


@pytest.fixture
def with_vitis(tree, tmp_path, monkeypatch):
    """Runs Make with the stand-ins, and returns its status and the calls that they got."""
    log, tcl, tools, xclbin = (tmp_path / name for name in ("calls.log", "amd.tcl", "tools", "any.xclbin"))
    build = build_named("small")
    xclbin.write_bytes(package(sections(build, b""), build.platform))
    tcl.write_text(TCL)
    tools.mkdir()
    for name in TOOLS:
        (tools / name).write_text(TOOL.format(log=log, tcl=tcl, xclbin=xclbin))
        (tools / name).chmod(0o755)
    monkeypatch.setenv("XILINX_XRT", "/opt/xilinx/xrt")

    def run(*arguments):
        log.write_text("")
        return make(tree, *arguments, path=os.pathsep.join([str(tools), *without_vitis()])), log.read_text()

    return run


def without_vitis():
    return [folder for folder in os.get_exec_path() if not any(shutil.which(t, path=folder) for t in TOOLS)]


@pytest.mark.parametrize("target", ["csynth", "cosim", "xclbin", "hw-emu"])
def test_without_vitis_a_target_says_what_to_install(tree, target):
    run = make(tree, target, path=os.pathsep.join(without_vitis()))
    assert run.returncode != 0
    assert "Install Vitis 2022.2 to 2025.2" in run.stdout


@pytest.mark.parametrize(
    ("setting", "message"),
    [("BUILD=u250", "not one of: one-slr small u280-"), ("TARGET=sw_emu", "neither hw nor hw_emu")],
)
def test_a_wrong_name_lists_the_choices(tree, setting, message):
    run = make(tree, "xclbin", setting)
    assert run.returncode != 0
    assert message in run.stdout


@pytest.mark.parametrize(
    ("tool", "version", "old"),
    [
        ("verilator", "Verilator 4.038 2020-07-11 rev v4.036", "Verilator 4.038"),
        ("yosys", "Yosys 0.9 (git sha1 1979e0b)", "Yosys 0.9"),
        ("yosys", "Yosys 0.22+1 (git sha1 1979e0b)", "Yosys 0.22"),
        ("yosys", "Yosys 0.100 (git sha1 1979e0b)", None),
    ],
)
def test_a_tool_that_is_too_old_is_named(tree, tmp_path, tool, version, old):
    (tmp_path / tool).write_text(f"#!/bin/sh\necho '{version}'\n")
    (tmp_path / tool).chmod(0o755)
    run = make(tree, "tools", path=f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert (run.returncode == 0) == (old is None), run.stdout
    assert old is None or f"found: {old}\n" in run.stdout


def test_the_vitis_targets_install_only_the_sim_extra(tree):
    arguments = ["--dry-run", "VENV=fresh", "MAKE=true", "csynth", "cosim", "xclbin", "MISSING_TOOLS=yosys"]
    commands = make(tree, *arguments).stdout
    assert re.findall(r"(?:pip|apt-get).* install (.*)", commands) == ["-q -e '.[sim]'"]


def test_xclbin_compiles_packages_links_and_describes(tree, with_vitis):
    run, calls = with_vitis("xclbin", "BUILD=small", "TARGET=hw_emu")
    assert run.returncode == 0, run.stdout
    assert f"export FACESIEVE_XCLBIN={tree}/build/small/hw_emu/facesieve.xclbin" in run.stdout
    assert re.findall(r"set_top facesieve_(\w+)", calls) == ["feed", "scan0", "scan1", "write"]
    assert re.search(r"add_files \S+/scan.cpp -cflags .*-I\S+/build/small/vitis -DTEST_SCAN -DUNIT=1", calls)
    assert "create_clock -period 200MHz" in calls
    assert calls.count("config_interface -s_axilite_sw_reset") == 4
    assert re.findall(r"-busif (\w+)", calls) == ["settings", "keys0", "keys1", "sorted"]
    assert re.search(
        r"v\+\+ --link --target hw_emu --platform xilinx_u280\S+ --config link.cfg --debug", calls
    )
    assert "--add-section USER_METADATA:RAW:build.json" in calls
    assert set(re.findall(r" \[(.*)\]$", calls, re.MULTILINE)) == {""}  # no variable of ours leaks in
    assert all(Path(file).exists() for file in re.findall(r"/\S+\.(?:cpp|sv|tcl)", calls))


def test_only_a_change_to_the_logic_repeats_hours_of_work(tree, with_vitis):
    def redone(*edited, arguments=()):
        for name in edited:
            (tree / name).touch()
        calls = with_vitis("xclbin", "BUILD=small", *arguments)[1]
        return re.findall(r"(?:set_top|-kernel_name) facesieve_(\w+)|^(v\+\+)", calls, re.MULTILINE)

    link = ("", "v++")
    assert len(redone(arguments=["TARGET=hw_emu"])) == 6
    assert redone() == [link]  # the card's link reuses emulation's kernels
    host = (
        "host/facesieve/engines/card/build.py",
        "bitstreams/vitis/settings.py",
        "bitstreams/small/build.toml",
    )
    assert redone("hls/testbench.h", "hls/testbench.cpp", *host) == []
    assert redone("hls/rtl/sorter_cell.sv", "hls/write.cpp") == [("write", ""), ("sort", ""), link]


def test_a_vitis_with_no_vitis_hls_builds_for_another_board_with_profiling(tree, tmp_path, with_vitis):
    (tmp_path / "tools" / "vitis_hls").unlink()
    run, calls = with_vitis("xclbin", "BUILD=u280-int8", "BOARD=u50", "PROFILE=1")
    folder = tree / "build/u280-int8@u50/hw-profiled"
    assert calls.count("vitis-run --mode hls --tcl") == calls.count("set_part xcu50-") == 4
    assert re.search(r"--target hw --platform xilinx_u50\S+ .*implement.cfg.* --profile.data all", calls)
    assert "Kernel clock: 200 MHz\nHBM clock: 450 MHz" in run.stdout
    assert f"export XRT_INI_PATH={folder}/xrt.ini" in run.stdout
    assert (folder / "xrt.ini").read_text() == "[Debug]\nnative_xrt_trace=true\ndevice_counters=true\n"


def test_an_unknown_board_lists_the_choices(with_vitis):
    run, calls = with_vitis("xclbin", "BOARD=u250")
    assert "the board must be u280, u55c, u50" in run.stdout
    assert (run.returncode, calls) == (2, "")


def test_profile_0_does_not_start_a_profiled_link(with_vitis):
    run, calls = with_vitis("xclbin", "PROFILE=0")
    assert "leave it out" in run.stdout
    assert (run.returncode, calls) == (2, "")


def test_emulation_asks_for_xrt_before_it_builds(with_vitis, monkeypatch):
    monkeypatch.delenv("XILINX_XRT")
    run, calls = with_vitis("hw-emu")
    assert "needs XRT" in run.stdout
    assert (run.returncode, calls) == (2, "")


def test_emulation_runs_a_program_in_its_environment(tree, with_vitis):
    program = "RUN=printenv XCL_EMULATION_MODE EMCONFIG_PATH FACESIEVE_XCLBIN XRT_INI_PATH"
    run, calls = with_vitis("-s", "hw-emu", "BOARD=u55c", "WAVES=gui", program)
    folder = tree / "build/small@u55c/hw_emu"
    assert run.stdout.split()[-4:] == [
        "hw_emu",
        f"{folder}",
        f"{folder}/facesieve.xclbin",
        f"{folder}/xrt.ini",
    ]
    assert "emconfigutil --platform xilinx_u55c" in calls
    assert "[Emulation]\ndebug_mode=gui\n" in (folder / "xrt.ini").read_text()
    assert "v++" not in with_vitis("hw-emu", "BOARD=u55c", "RUN=true")[1]  # waveforms take no new link
    assert "debug_mode" not in (folder / "xrt.ini").read_text()


def test_emulation_passes_only_on_an_exact_result_from_the_card(tree, with_vitis):
    """Each stand-in for `facesieve bench` ends with status 0."""
    for exact, passes in ((None, False), (False, False), (True, True)):
        lines = [Line("cpu", 96, 128, 2, 0, 1.0, 2.0, exact=True)]
        if exact is not None:
            lines.insert(0, Line("card", 96, 128, 2, 1, 1.0, 2.0, exact=exact))
        with (tree / "bench.csv").open("w") as file, redirect_stdout(file):
            emit(Line._fields, lines, "csv")
        run, _ = with_vitis("hw-emu", "CHECK=sh -c 'cat bench.csv'")
        assert (run.returncode == 0) == passes, run.stdout
        assert passes or "The emulated card gave no exact result.\n" in run.stdout


def test_csynth_packages_and_times_the_sorter_and_fails_without_reports(with_vitis):
    run, calls = with_vitis("-j2", "csynth", "BUILD=small")
    assert "jobserver" not in run.stdout  # Make's warning that it dropped to one job
    assert calls.count("csynth_design") == 4
    assert "package_xo" in calls
    assert "create_clock -period 5.0 " in calls
    assert "platforminfo --platform xilinx_u280" in calls
    assert run.returncode != 0
    assert "missed: cannot read" in run.stdout


def test_cosim_passes_only_on_the_tools_word(tree, with_vitis, monkeypatch):
    (tree / "sim/csim/vectors.py").write_text("")  # it would compile the host's kernels for this copy
    for verdict, passes in (("FAIL", False), ("PASS", True)):
        monkeypatch.setenv("VERDICT", f"*** C/RTL co-simulation finished: {verdict} ***")
        run, calls = with_vitis("cosim", "BUILD=small")
        assert (run.returncode == 0) == passes, run.stdout
    assert calls.count(f"cosim_design -rtl verilog -argv {tree}/build/small/vitis/vectors") == 4
