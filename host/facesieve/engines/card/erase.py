"""Zero every HBM bank that a bitstream uses, on a card that no process holds."""

import argparse
import sys
import time
from contextlib import closing

from facesieve.engines.card.device import Device
from facesieve.engines.card.drivers import INSTALL, open_devices
from facesieve.errors import FacesieveError

_PATIENCE = 5.0  # seconds for the kernel driver to take the card back from a process that has died


def _take(xclbin: str, index: int, driver: str) -> Device:
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            return open_devices(xclbin, [index], driver, guarded=False)[0]
        except FacesieveError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def erase(xclbin: str, index: int, driver: str = "xrt") -> None:
    with closing(_take(xclbin, index, driver)) as device:
        size = device.build.bank_mib << 20
        for bank in range(device.build.result_bank + 1):
            buffer = device.allocate(bank, size)
            buffer.host[:] = 0
            buffer.to_device(0, size)
            buffer.free()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m facesieve.engines.card.erase", description=__doc__)
    parser.add_argument("xclbin")
    parser.add_argument("card", type=int, help="its index, as `facesieve devices` shows it")
    parser.add_argument("--driver", choices=INSTALL, default="xrt")
    asked = parser.parse_args()
    try:
        erase(asked.xclbin, asked.card, asked.driver)
    except FacesieveError as error:
        sys.exit(f"facesieve: card {asked.card} is not erased, so features may remain in its HBM: {error}")


if __name__ == "__main__":
    main()
