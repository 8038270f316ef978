"""Thresholds for false match rates that are too rare for the data to show.

The closest impostor pairs are taken to thin out exponentially as the distance falls. With the face models
that we tried, they thin out faster, so the threshold errs on the tight side.
"""

import math

import numpy as np

MIN_SUBJECTS = 30
_TAIL_PAIRS = 60  # of subjects. Fewer make the fit erratic, and more make it needlessly tight.


def extrapolated_threshold(impostor: np.ndarray, subjects: int, far: float) -> float | None:
    """The distance that a share `far` of impostor pairs would be within, given some that are sorted.

    It is None if there are too few subjects, or if their distances do not vary.
    """
    if subjects < MIN_SUBJECTS:
        return None
    # More photos of the same two people say little about a third, so the tail grows with them.
    count = max(_TAIL_PAIRS, _TAIL_PAIRS * len(impostor) // math.comb(subjects, 2))
    start, share = impostor[count], count / len(impostor)
    mean_depth = np.mean(start - impostor[:count])
    return float(start - mean_depth * math.log(share / far)) if mean_depth > 0 else None
