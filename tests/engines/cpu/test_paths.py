"""Each vector path. `make test-arm` runs the Arm one under QEMU; here it is only compiled."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from llvmlite import binding, ir

from facesieve import CpuEngine
from facesieve.engines.cpu.isa import PATH, PATHS, emit_products
from tests.isa import FEATURES, narrowed

HOST = {name for name, present in binding.get_host_cpu_features().items() if present}
LESSER = [path.name for path in PATHS if path != PATH and path.name in FEATURES and path.needs <= HOST]


def test_the_best_path_that_the_cpu_has_is_in_use():
    best = next(path.name for path in PATHS if path.needs <= HOST)
    assert CpuEngine.path == best


@pytest.mark.parametrize("name", LESSER)
def test_a_lesser_cpu_gives_the_same_bits(name):
    command = [sys.executable, "-m", "pytest", "-qx", Path(__file__).with_name("test_search.py")]
    environment = os.environ | narrowed(name) | {"EXPECTED_PATH": name}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]


@pytest.mark.parametrize(
    ("name", "machine", "instruction"),
    [
        ("avx512-vnni", "x86_64", "vpdpbusd\t%zmm"),
        ("avx-vnni", "x86_64", "{vex}\tvpdpbusd\t%ymm"),
        ("avx2", "x86_64", "vpmaddubsw"),
        ("arm-dot", "aarch64", "sdot"),
        ("portable", "x86_64", "pmaddwd"),
    ],
)
def test_each_path_compiles_to_its_instruction(name, machine, instruction):
    path, module = next(path for path in PATHS if path.name == name), ir.Module()
    sums, codes = ir.VectorType(ir.IntType(32), path.lanes), ir.VectorType(ir.IntType(8), 4 * path.lanes)
    function = ir.Function(module, ir.FunctionType(sums, [sums, codes, codes]), "step")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(emit_products(builder, path, *function.args))
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    features = ",".join(f"+{feature}" for feature in path.needs)
    target = binding.Target.from_triple(f"{machine}-linux-gnu").create_target_machine(features=features)
    assert instruction in target.emit_assembly(binding.parse_assembly(str(module)))
