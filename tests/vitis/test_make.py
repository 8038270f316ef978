"""The Make targets and Tcl scripts, with stand-ins for AMD's tools. They show the plumbing and no more."""

import os
import re
import shutil
from pathlib import Path

import pytest

from sim.scratch import copy_tree, make

# Logs its call and makes its output. Yosys has a Tcl interpreter, which runs any script.
TOOL = """#!/bin/sh
echo "$(basename "$0") $* [$TARGET$MAKEFLAGS]" >> {log}
while [ $# -gt 0 ]; do
  case $1 in
    -f|-source) SCRIPT=$2 yosys -q -c {tcl} >> {log} || exit 1;;
    --output) touch "$2";;
    -l) echo "$VERDICT" > "$2";;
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


@pytest.fixture
def tree(tmp_path):
    return copy_tree(tmp_path)


@pytest.fixture
def with_vitis(tree, tmp_path):
    """Runs Make with the stand-ins, and returns its status and the calls that they got."""
    log, tcl, tools = tmp_path / "calls.log", tmp_path / "amd.tcl", tmp_path / "tools"
    tcl.write_text(TCL)
    tools.mkdir()
    for name in ("v++", "vitis_hls", "vivado", "xclbinutil", "emconfigutil", "platforminfo"):
        (tools / name).write_text(TOOL.format(log=log, tcl=tcl))
        (tools / name).chmod(0o755)

    def run(*arguments):
        log.write_text("")
        return make(tree, *arguments, path=f"{tools}{os.pathsep}{os.environ['PATH']}"), log.read_text()

    return run


@pytest.mark.parametrize("target", ["csynth", "cosim", "xclbin", "hw-emu"])
def test_without_vitis_a_target_says_what_to_install(tree, target):
    folders = [folder for folder in os.get_exec_path() if not shutil.which("vitis_hls", path=folder)]
    run = make(tree, target, path=os.pathsep.join(folders))
    assert run.returncode != 0
    assert "Install Vitis 2022.2 or 2023.1" in run.stdout


@pytest.mark.parametrize(
    ("setting", "message"),
    [("BUILD=u250", "not one of: small u280-"), ("TARGET=sw_emu", "neither hw nor hw_emu")],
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
    assert (tree / "build/small/hw_emu/facesieve.xclbin").exists()
    assert re.findall(r"set_top facesieve_(\w+)", calls) == ["feed", "scan0", "scan1", "write"]
    assert re.search(r"add_files \S+/hls/scan.cpp -cflags .*-I\S+/build/small -DTEST_SCAN -DUNIT=1", calls)
    assert "create_clock -period 200MHz" in calls
    assert re.findall(r"-busif (\w+)", calls) == ["settings", "keys0", "keys1", "sorted"]
    assert re.search(
        r"v\+\+ --link --target hw_emu --platform xilinx_u280\S+ --config link.cfg --save", calls
    )
    assert "--add-section USER_METADATA:RAW:../build.json" in calls
    assert set(re.findall(r" \[(.*)\]$", calls, re.MULTILINE)) == {""}  # no variable of ours leaks in
    assert all(Path(file).exists() for file in re.findall(r"/\S+\.(?:cpp|sv|tcl)", calls))

    # Hours of work are not repeated, and the card's link reuses emulation's kernels.
    assert with_vitis("xclbin", "BUILD=small", "TARGET=hw_emu")[1] == ""
    calls = with_vitis("xclbin", "BUILD=small")[1]
    assert [line.split()[0] for line in calls.splitlines()] == ["v++", "xclbinutil"]
    assert "implement.cfg" in calls

    (tree / "hls/rtl/sorter_cell.sv").touch()
    calls = with_vitis("xclbin", "BUILD=small")[1]
    assert "package_xo" in calls
    assert "csynth_design" not in calls


def test_emulation_asks_for_xrt_before_it_builds(with_vitis, monkeypatch):
    monkeypatch.delenv("XILINX_XRT", raising=False)
    run, calls = with_vitis("hw-emu")
    assert "needs XRT" in run.stdout
    assert (run.returncode, calls) == (2, "")


def test_emulation_runs_a_program_in_its_environment(tree, with_vitis, monkeypatch):
    monkeypatch.setenv("XILINX_XRT", "/opt/xilinx/xrt")
    run, calls = with_vitis("-s", "hw-emu", "RUN=printenv XCL_EMULATION_MODE EMCONFIG_PATH FACESIEVE_XCLBIN")
    folder = tree / "build/small/hw_emu"
    assert run.stdout.split()[-3:] == ["hw_emu", str(folder), str(folder / "facesieve.xclbin")]
    assert "emconfigutil --platform xilinx_u280" in calls


def test_csynth_fails_without_reports(with_vitis):
    run, calls = with_vitis("-j2", "csynth", "BUILD=small")
    assert "jobserver" not in run.stdout  # Make's warning that it dropped to one job
    assert calls.count("csynth_design") == 4
    assert "platforminfo --platform xilinx_u280" in calls
    assert run.returncode != 0
    assert "missed: cannot read" in run.stdout


def test_cosim_passes_only_on_the_tools_word(tree, with_vitis, monkeypatch):
    (tree / "build/small/vectors").mkdir(parents=True)
    arguments = ("cosim", "BUILD=small", "--old-file=build/small/vectors")
    for verdict, passes in (("FAIL", False), ("PASS", True)):
        monkeypatch.setenv("VERDICT", f"*** C/RTL co-simulation finished: {verdict} ***")
        run, calls = with_vitis(*arguments)
        assert (run.returncode == 0) == passes, run.stdout
    assert calls.count(f"cosim_design -rtl verilog -argv {tree}/build/small/vectors") == 4
