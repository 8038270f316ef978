"""Each vector path. `make test-arm` runs the Arm one under QEMU; here it is only compiled."""

import os
from contextlib import closing

import pytest
from llvmlite import binding, ir

from facesieve import CpuEngine
from facesieve.engines.cpu.isa import PATH, PATHS, emit_products
from tests.engines.cpu import test_search
from tests.isa import FEATURES, narrowed
from tests.relay import Relay, names_of_tests

HOST = {name for name, present in binding.get_host_cpu_features().items() if present}
LESSER = [path.name for path in PATHS if path != PATH and path.name in FEATURES and path.needs <= HOST]


def test_the_best_path_that_the_cpu_has_is_in_use():
    best = next(path.name for path in PATHS if path.needs <= HOST)
    assert CpuEngine.path == best


@pytest.fixture(scope="module", params=[pytest.param(x, marks=pytest.mark.xdist_group(x)) for x in LESSER])
def lesser_cpu(request):
    environment = os.environ | narrowed(request.param) | {"EXPECTED_PATH": request.param}
    with closing(Relay(test_search.__file__, lambda _: environment)) as relay:
        yield relay


@pytest.mark.parametrize("test", names_of_tests(test_search), ids=lambda name: name.partition("::test_")[2])
def test_on_a_lesser_cpu(lesser_cpu, test):
    lesser_cpu.run(test)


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
