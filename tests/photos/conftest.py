import json
import shutil

import pytest
from PIL import Image

from facesieve.cli import run
from facesieve.photos import Pipeline
from tests.photos import models


@pytest.fixture(scope="session")
def pipeline():
    return Pipeline.load(models.folder())


@pytest.fixture(scope="session", params=["mtcnn", "yunet"])
def each_pipeline(request, pipeline, shared_data):
    """The test models, and then the default detector with a second embedder."""
    return pipeline if request.param == "mtcnn" else Pipeline.load(shared_data / "models" / "espmbf")


@pytest.fixture(scope="session")
def lfw(shared_data):
    """Folders of people whose photos each show one face."""
    return [shared_data / "lfw" / name for name in ("p0100", "p0173", "p0278", "p0286")]


@pytest.fixture(scope="session")
def portrait(tmp_path_factory):
    """A photo of one face that needs no research data: NASA's of Eileen Collins, from scikit-image."""
    from skimage.data import astronaut  # the oldest libraries' tests run without it

    path = tmp_path_factory.mktemp("portrait") / "1.jpg"
    Image.fromarray(astronaut()[:250, 100:350]).save(path, quality=90)
    return path


@pytest.fixture
def staff(lfw, tmp_path):
    """A folder per subject, with each one's first photo."""
    for name, person in zip(("Ana", "李雷", "Zoë"), lfw, strict=False):
        (tmp_path / "staff" / name).mkdir(parents=True)
        shutil.copy(person / "1.jpg", tmp_path / "staff" / name)
    return tmp_path / "staff"


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Run a command line with the test models, for (status, its lines of JSON, standard error)."""
    monkeypatch.setenv("FACESIEVE_MODEL", str(models.folder()))
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        form = ["--format", "jsonl"] if arguments[0] in ("search", "identify", "compare") else []
        status = run([*map(str, arguments), *form])
        out, err = capsys.readouterr()
        return status, [json.loads(line) for line in out.splitlines()], err

    return call
