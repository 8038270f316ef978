"""The fastest exact searches that we know of, each set up at its best.

Each takes (rows, euclidean, threads) and returns search(queries, k) -> row numbers. The rows are unit
vectors, so the peers rank by a bare inner product under both normalised metrics, and never divide by a norm.
"""

from concurrent.futures import ThreadPoolExecutor

import faiss
import numkong
import numpy as np
import torch

try:
    import svs
except ImportError:  # it is built for x86 only
    svs = None


def _in_blocks(rows, top_of_block, block):
    """A search from top_of_block(queries, start, stop, k) -> (scores, columns), highest scores best."""

    def search(queries, k):
        size = max(block(len(queries)), 4 * k)
        starts = range(0, len(rows), size)
        parts = [top_of_block(queries, at, at + size, min(k, len(rows) - at)) for at in starts]
        scores = np.hstack([scores for scores, _ in parts])
        found = np.hstack([columns + at for at, (_, columns) in zip(starts, parts, strict=True)])
        return np.take_along_axis(found, np.argsort(-scores, axis=1)[:, :k], 1)

    return search


def _half_squares(rows, dtype):
    return (np.einsum("ij,ij->i", rows, rows, dtype=dtype) / 2).astype(dtype)


def _torch_top(scores, k):
    return tuple(part.numpy() for part in torch.topk(scores, k, sorted=False))


def numpy_matmul(rows, euclidean, threads):
    halves = _half_squares(rows, rows.dtype) if euclidean else None

    def top(queries, start, stop, k):
        scores = queries @ rows[start:stop].T
        if euclidean:
            scores -= halves[start:stop]
        columns = np.argpartition(scores, -k, axis=1)[:, -k:]
        return np.take_along_axis(scores, columns, 1), columns

    return _in_blocks(rows, top, lambda queries: max(16384, 2**20 // queries))


def torch_int_mm(rows, euclidean, threads):
    torch.set_num_threads(threads)
    stored, halves = torch.from_numpy(rows), torch.from_numpy(_half_squares(rows, np.int32))

    def top(queries, start, stop, k):
        scores = torch._int_mm(torch.from_numpy(queries), stored[start:stop].T)
        return _torch_top(scores.sub_(halves[start:stop]) if euclidean else scores, k)

    return _in_blocks(rows, top, lambda queries: max(16384, 2**20 // queries))


def numkong_packed(rows, euclidean, threads):
    """NumKong's products, a share of the rows on each thread, and torch's top-K, since it has none."""
    pool, halves = ThreadPoolExecutor(threads), torch.from_numpy(_half_squares(rows, np.int32))

    def top(queries, start, stop, k):
        packed, shares = numkong.dots_pack(queries), np.array_split(rows[start:stop], threads)
        scores = np.vstack(
            list(pool.map(lambda share: np.asarray(numkong.dots_packed(share, packed)), shares))
        )
        turned = torch.from_numpy(scores).T
        return _torch_top(turned - halves[start:stop] if euclidean else turned, k)

    return _in_blocks(rows, top, lambda queries: max(8192, 2**19 // queries))


def svs_flat(rows, euclidean, threads):
    index = svs.Flat(rows, svs.DistanceType.L2 if euclidean else svs.DistanceType.MIP, num_threads=threads)
    return lambda queries, k: index.search(queries, k)[0]


def _faiss(make):
    def build(rows, euclidean, threads):
        faiss.omp_set_num_threads(threads)
        index = make(rows.shape[1], faiss.METRIC_L2 if euclidean else faiss.METRIC_INNER_PRODUCT)
        for start in range(0, len(rows), 65536):
            index.add(rows[start : start + 65536].astype(np.float32))
        return lambda queries, k: index.search(queries.astype(np.float32, copy=False), k)[1]

    return build


def _panorama_after_pca(rows, euclidean, threads):
    """Panorama drops a row once its first axes rule it out, so it is given the principal axes first."""
    sample = rows[:32768].astype(np.float32)
    axes = np.ascontiguousarray(np.linalg.eigh(sample.T @ sample)[1][:, ::-1])
    faiss.omp_set_num_threads(threads)
    metric = faiss.METRIC_L2 if euclidean else faiss.METRIC_INNER_PRODUCT
    index = faiss.IndexFlatPanorama(rows.shape[1], metric, 8, 512)
    for start in range(0, len(rows), 65536):
        index.add(rows[start : start + 65536].astype(np.float32) @ axes)
    return lambda queries, k: index.search(queries.astype(np.float32) @ axes, k)[1]


def _quantiser(kind):
    return _faiss(lambda dim, metric: faiss.IndexScalarQuantizer(dim, kind, metric))


# For each type: name -> (builder, the largest batch at which it has a chance of being the fastest).
_SVS = {"SVS Flat": (svs_flat, np.inf)} if svs else {}
_PANORAMA = {"Faiss Panorama": (_panorama_after_pca, 16)}
PEERS = {
    "int8": {
        **_SVS,
        **_PANORAMA,
        "torch._int_mm": (torch_int_mm, np.inf),
        "NumKong": (numkong_packed, np.inf),
        "Faiss SQ8": (_quantiser(faiss.ScalarQuantizer.QT_8bit_direct_signed), 16),
    },
    "float16": {
        **_SVS,
        **_PANORAMA,
        "Faiss SQfp16": (_quantiser(faiss.ScalarQuantizer.QT_fp16), 16 if svs else np.inf),
    },
    "float32": {
        **_SVS,
        **_PANORAMA,
        "numpy": (numpy_matmul, np.inf),
        "Faiss Flat": (_faiss(faiss.IndexFlat), np.inf),
    },
    "float64": {"numpy": (numpy_matmul, np.inf)},
}
