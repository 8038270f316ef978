from contextlib import suppress
from xml.etree import ElementTree

import pytest
from cocotb_tools.runner import get_runner


@pytest.fixture(scope="session")
def cocotb_bench(tmp_path_factory):
    """Runs a bench from sim/rtl under Icarus, which shows an X where Verilator would choose a value.

    Returns what went wrong in each of its tests that ran, by name: None for one that passed.
    """

    def run(bench, sources, top, parameters=None, only=None, env=None, includes=()):
        folder = tmp_path_factory.mktemp(bench)
        runner = get_runner("icarus")
        runner.build(
            sources=sources,
            includes=includes,
            hdl_toplevel=top,
            parameters=parameters or {},
            build_dir=folder,
        )
        results = folder / "results.xml"
        with suppress(SystemExit):  # which is how the runner says that some test failed
            runner.test(
                f"sim.rtl.{bench}", top, test_filter=only, extra_env=env or {}, seed=1, results_xml=results
            )
        return {
            case.get("name"): _failure(case)
            for case in ElementTree.parse(results).iter("testcase")
            if case.find("skipped") is None
        }

    return run


def _failure(case):
    found = case.findall("failure") + case.findall("error")
    return "\n".join(ElementTree.tostring(each, "unicode") for each in found) or None
