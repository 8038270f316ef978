import pytest
from cocotb_tools.check_results import get_results
from cocotb_tools.runner import get_runner


@pytest.fixture
def cocotb_bench(tmp_path):
    """Runs a bench from sim/rtl under Icarus, which shows an X where Verilator would choose a value."""

    def run(bench, sources, top, parameters=None, only=None, env=None, includes=()):
        runner = get_runner("icarus")
        runner.build(
            sources=sources,
            includes=includes,
            hdl_toplevel=top,
            parameters=parameters or {},
            build_dir=tmp_path,
        )
        results = runner.test(f"sim.rtl.{bench}", top, test_filter=only, extra_env=env or {}, seed=1)
        ran, failed = get_results(results)
        assert ran > 0
        assert failed == 0

    return run
