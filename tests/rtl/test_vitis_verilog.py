import re

import pytest

from sim.csim.simulator import build_named
from sim.csim.vectors import main as write_vectors
from sim.rtl import ROOT


@pytest.mark.needs("Vitis")
@pytest.mark.parametrize("unit", [0, 1])
def test_scan_unit_from_vitis_matches_the_golden_model(cocotb_bench, tmp_path, unit):
    kernel = f"facesieve_scan{unit}"
    made = f"vitis/{kernel}/project/solution/syn/verilog"
    for_each_board = [*ROOT.glob(f"build/small/{made}"), *ROOT.glob(f"build/small@*/{made}")]
    if not for_each_board:
        pytest.skip("needs the Verilog from `make csynth BUILD=small`")
    verilog = max(for_each_board, key=lambda folder: folder.stat().st_mtime)
    control = (verilog / f"{kernel}_control_s_axi.v").read_text(encoding="utf-8")
    write_vectors("small", tmp_path / "vectors")
    env = {
        "VECTORS": str(tmp_path / "vectors"),
        "UNIT": str(unit),
        "FIRST_LANE": str(sum(build_named("small").lanes[:unit])),
        "ADDRESS_REGISTERS": " ".join(re.findall(r"ADDR_BANK\d+_DATA_0\s*=\s*\d+'h(\w+)", control)),
    }
    failures = cocotb_bench("bench_scan", sorted(verilog.glob("*.v")), kernel, env=env, includes=[verilog])
    assert failures == {"keys_match_the_golden_model": None}
