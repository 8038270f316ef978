"""Zero every HBM bank that a bitstream uses, on a card that no process holds."""

import argparse
import sys
import time
from contextlib import closing

from facesieve.engines.card.device import Device
from facesieve.engines.card.drivers import INSTALL, CardBusy, CardHung, driver_class, open_cards
from facesieve.engines.card.protocol import Driver
from facesieve.engines.card.xclbin import Bitstream
from facesieve.errors import FacesieveError

# The kernel driver waits 5 s for each kernel that a dead process left blocked, and then resets it.
PATIENCE = 60.0


def _take(xclbin: str, index: int, driver: str, patience: float) -> Driver:
    deadline = time.monotonic() + patience
    while True:
        try:
            return open_cards(xclbin, [index], driver, guarded=False)[0]
        except CardHung:
            # It still has the bitstream, and XRT still allocates and copies. That is all that erasing needs.
            return driver_class(driver)(index, Bitstream.read(xclbin))
        except CardBusy:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.5)


def erase(xclbin: str, index: int, driver: str = "xrt", patience: float = PATIENCE) -> None:
    with closing(Device(_take(xclbin, index, driver, patience))) as device:
        size = device.build.bank_mib << 20
        for bank in range(device.build.result_bank + 1):
            zeros = device.allocate(bank, size)
            zeros.to_device(0, size)
            zeros.free()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m facesieve.engines.card.erase", description=__doc__)
    parser.add_argument("xclbin")
    parser.add_argument("card", type=int, help="its index, as `facesieve devices` shows it")
    parser.add_argument("--driver", choices=INSTALL, default="xrt")
    parser.add_argument("--wait", type=float, default=PATIENCE, help="seconds to wait for a busy card")
    asked = parser.parse_args()
    try:
        erase(asked.xclbin, asked.card, asked.driver, asked.wait)
    except FacesieveError as error:
        sys.exit(f"facesieve: card {asked.card} is not erased, so features may remain in its HBM: {error}")


if __name__ == "__main__":
    main()
