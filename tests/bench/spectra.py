"""Measure the spectra in tests/data/spectra.json: python -m tests.bench.spectra EMBEDDINGS_FOLDER"""

import json
import sys
from pathlib import Path

import numpy as np

from tests.bench.data import SPECTRA_FILE

FILES = {
    "mbf512": "lfw4800_mbf512.npy",
    "arcface512": "lfw1580_arcface512.npy",
    "facenet512": "lfw4000_facenet512.npy",
    "espmbf512": "lfw4000_espmbf512.npy",
    "dlib128": "lfw4000_dlib128.npy",
}


def spectrum(file):
    """The length of the mean of a model's unit features, and the eigenvalues of their covariance."""
    rows = np.load(file).astype(np.float64)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    eigenvalues = np.linalg.eigvalsh(np.cov(rows.T))[::-1].clip(0)
    return {
        "mean": round(float(np.linalg.norm(rows.mean(axis=0))), 4),
        "eigenvalues": [float(f"{value:.3g}") for value in eigenvalues],
    }


if __name__ == "__main__":
    lines = [f'"{name}": {json.dumps(spectrum(Path(sys.argv[1], file)))}' for name, file in FILES.items()]
    SPECTRA_FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
