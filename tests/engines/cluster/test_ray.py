"""Ray runs only in a network namespace that has nothing but loopback. scenarios.py holds what runs there."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import facesieve as fs
from sim.virtual_card.machine import BUILT, install

# Loopback gets a second address, which stands for the machine's outward one. Ray looks for that by asking
# for the route to 8.8.8.8, and sends nothing. There is no other route.
SET_UP = (
    "ip link set lo up && ip address add 192.0.2.1/32 dev lo && "
    'ip route add 8.8.8.8/32 dev lo src 192.0.2.1 && exec "$@"'
)
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


@pytest.mark.parametrize("scenario", ["local", "cards", "two_nodes"])
def test_in_a_network_of_its_own(scenario):
    if not shutil.which("ip") or subprocess.run([*ISOLATED, "true"], check=False).returncode:
        pytest.skip("needs iproute2, and permission to make a network namespace")
    with tempfile.TemporaryDirectory() as home:  # a short path, since Ray's sockets live in it
        command = [
            *ISOLATED,
            "sh",
            "-c",
            SET_UP,
            "sh",
            sys.executable,
            "-m",
            "tests.engines.cluster.scenarios",
        ]
        environment = os.environ.copy()
        if scenario == "cards":
            environment = install(Path(home, "machine"), BUILT / "small/virtual/facesieve.xclbin", cards=2)
        environment |= {"HOME": home, "RAY_TMPDIR": home}
        done = subprocess.run(
            [*command, scenario],
            env=environment,
            cwd=Path(__file__).parents[3],
            capture_output=True,
            text=True,
        )
    assert "passed" in done.stdout.splitlines(), done.stdout[-3000:] + done.stderr[-5000:]


@pytest.mark.parametrize(
    "arguments", [{"shards": 0}, {"shards": 1.5}, {"address": 6379}, {"address": ""}, {"timeout": 0}]
)
def test_bad_arguments_are_refused_before_ray_starts(arguments):
    with pytest.raises(fs.InputError, match=next(iter(arguments))):
        fs.RayEngine(**arguments)
