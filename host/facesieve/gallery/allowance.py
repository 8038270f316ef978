"""A bound on the labels that one call may copy out of a gallery.

Tags can be of any size, so a server cannot tell from a request what its answer will cost. It sets an
allowance, and the gallery checks it at the first moment that the size is known.
"""

import math
from contextvars import ContextVar

from facesieve.errors import InputError

ROW_BYTES = 32  # counted for each row beside its labels: about the text of an id and a distance

label_bytes: ContextVar[float] = ContextVar("label_bytes", default=math.inf)


class OverAllowance(InputError):
    def __init__(self, size: int) -> None:
        super().__init__(f"the rows' labels take {size:,} bytes, which is more than is allowed")
        self.size = size


def spend(rows: int, size: int) -> None:
    """Call this before copying `size` bytes of labels of so many rows."""
    if (total := size + rows * ROW_BYTES) > label_bytes.get():
        raise OverAllowance(total)
