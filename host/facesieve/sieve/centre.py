"""The centre that rows and queries are measured from.

Any centre gives exact results. One near the mean makes the bounds tight on features that all lean the same
way, as dlib's do. It outlives the rows that it came from, so it must not describe any one of them.
"""

import numpy as np

from facesieve.standard import Features, Space

FOUNDERS = 1024  # a gallery's centre is zero until it has this many rows


def choose_centre(space: Space, founders: Features) -> np.ndarray:
    """The mean of the founders' points, rounded so coarsely that no single founder shows in it."""
    points = founders.restore()
    if space.metric != "euclidean":
        points /= np.linalg.norm(points, axis=1, keepdims=True)
    mean = points.mean(axis=0)
    spread = np.sqrt(points.var(axis=0).mean())
    if not spread > 0:
        return np.zeros(space.dim)
    if mean.std() > 4 * spread:  # rows this alike are one face: keep only the level that all places share
        mean[:] = mean.mean()
    # One founder moves the mean by about a five-hundredth of this step, and rounding widens the rows by 1%.
    step = 2.0 ** np.round(np.log2(spread / 2))
    return np.round(mean / step) * step + 0.0  # adding zero clears the sign of −0
