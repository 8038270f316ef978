"""What Yosys can say about the sorter: its size on UltraScale+, a netlist to route, and formal checks."""

import json
import re
import subprocess
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from sim.rtl import SOURCES

CHECKS = Path(__file__).with_name("checks")


def _yosys(sources: Sequence[Path], options: str, script: str, folder: str | Path) -> None:
    files = " ".join(f'"{source}"' for source in sources)
    commands = f"read_verilog -sv {options} {files}; {script}"
    subprocess.run(["yosys", "-qq", "-p", commands], cwd=folder, check=True)


def _set(parameters: Mapping[str, int]) -> str:
    settings = " ".join(f"-set {name} {value}" for name, value in parameters.items())
    return f"chparam {settings} sorter"


def count_cells(parameters: Mapping[str, int]) -> Counter[str]:
    """Synthesise the sorter, and count its primitives by type."""
    script = f"{_set(parameters)}; synth_xilinx -family xcup -top sorter -noiopad -noclkbuf"
    with TemporaryDirectory() as folder:
        _yosys(SOURCES, "", f"{script}; write_json netlist.json", folder)
        modules = json.loads(Path(folder, "netlist.json").read_text(encoding="utf-8"))["modules"]

    def count(name: str) -> Counter[str]:
        if "blackbox" in modules[name]["attributes"] or "whitebox" in modules[name]["attributes"]:
            return Counter([name])
        total: Counter[str] = Counter()
        for kind, copies in Counter(cell["type"] for cell in modules[name]["cells"].values()).items():
            total.update({primitive: copies * n for primitive, n in count(kind).items()})
        return total

    return count(next(name for name, module in modules.items() if "top" in module["attributes"]))


def synthesise_for_ecp5(parameters: Mapping[str, int], folder: Path) -> None:
    """Write netlist.json, for nextpnr."""
    script = f"{_set(parameters)}; synth_ecp5 -abc9 -nowidelut -top sorter -json netlist.json"
    _yosys(SOURCES, "", script, folder)


def first_failure(check: str, clocks: int | None = None, witness: bool = False) -> int | None:
    """A clock on which some input breaks checks/CHECK.sv, or None if none can within `clocks`, or ever.

    With `witness`, the check also denies a state that it ought to reach, and so must fail.
    """
    # Registers and memories with no initial value become free inputs, as do undefined bits.
    script = f"""hierarchy -top {check}; proc; flatten; memory_collect; memory_map; opt_clean; async2sync
        dffunmap; techmap; setundef -undriven -anyseq; aigmap; opt_clean; write_aiger -zinit check.aig"""
    options = "-formal -defer -DWITNESS" if witness else "-formal -defer"
    engine = f"bmc3 -g -F {clocks}" if clocks else "orpos; pdr"
    with TemporaryDirectory() as folder:
        _yosys([*SOURCES, CHECKS / f"{check}.sv"], options, script.replace("\n", ";"), folder)
        solve = ["yosys-abc", "-c", f"read check.aig; dc2; {engine}"]
        log = subprocess.run(solve, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout
    if f"No output asserted in {clocks} frames" in log or "Property proved" in log:
        return None
    if failure := re.search(r"was asserted in frame (\d+)", log):
        return int(failure[1])
    raise RuntimeError(f"the solver gave no verdict:\n{log}")
