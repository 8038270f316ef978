"""Each parser gets damaged copies of small valid samples, and must answer soundly or raise our own error.

FUZZ_SEED picks other damage, and FUZZ_TIMES multiplies the number of copies.
"""

import io
import json
import os
import random
import re
import resource
import shutil
import signal
import traceback
import zipfile
from contextlib import contextmanager, suppress

import numpy as np
import psutil
import pytest
from onnx import TensorProto, helper
from PIL import Image

import facesieve as fs
from facesieve import formats
from facesieve.client.wire import BINARY, pack
from facesieve.engines.card.xclbin import Bitstream, Section
from facesieve.photos import Pipeline, read_picture
from facesieve.service import schema
from facesieve.service.limits import Limits
from facesieve.service.parsing import parse_body
from sim.csim.simulator import build_named
from sim.virtual_card.xclbin import package
from tests.service.servers import plain

pytestmark = pytest.mark.filterwarnings("ignore")

SEED, TIMES = os.environ.get("FUZZ_SEED", "0"), int(os.environ.get("FUZZ_TIMES", "1"))
MOST_BYTES, MOST_SECONDS = 1 << 30, 10  # for one input; the time allows for compiling a kernel
ROWS = fs.Features(np.arange(-6, 10, dtype=np.int8).reshape(4, 4), [0.5, 1, 2, 3], 0.25, "m")
LABELS = (
    ["a", "é", "c,d", "7"],
    ["Ana", None, "李", "Ana"],
    [{"site": "x", "floors": [1, 2]}, {}, {}, {"n": 3}],
)
WORDS = [
    *b'0 -1 1.5 1e999 1e-999 nan null true [] {} [[]] [0] {"a":1} "" " , \\ \\ud800 \\u0000 \xff \0'.split(),
    *(b"", b"\n", b"\r", b"\t", b"\xef\xbb\xbf", b"4294967296", b"9" * 19, b"9" * 5000, b"x" * 300),
    b"[" * 3000 + b"]" * 3000,
]
NUMBERS = [0, 1, 127, 255, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1, 2**40, 2**63 - 1, 2**63, 2**64 - 1]


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 1, 2, 4])):
        # Mapped files and databases are mostly zeros that nothing reads.
        at = chance.choice(np.flatnonzero(np.frombuffer(bytes(data), np.uint8)).tolist() or [0])
        words = [each.span() for each in re.finditer(rb'"[^"\n]*"|\[[^][]*\]|[\w.-]+', data)] or [(0, 0)]
        word, other = (slice(*chance.choice(words)) for _ in range(2))
        size = chance.choice([1, 2, 4, 8])
        match chance.randrange(8):
            case 0 | 1 if data:
                data[at] ^= 1 << chance.randrange(8)
            case 2:
                at -= at % size
                data[at : at + size] = chance.choice(NUMBERS).to_bytes(8, "little")[:size]
            case 3:
                del data[at : at + chance.choice([size, len(data)])]
            case 4:
                data[at:at] = chance.choice(WORDS)
            case 5:
                data[word] = data[other]
            case _:
                data[word] = chance.choice(WORDS)
    return bytes(data)


class TooSlow(BaseException):
    """No parser's `except Exception` can swallow it."""


@contextmanager
def capped():
    def stop(*_):
        raise TooSlow

    limits, handler = resource.getrlimit(resource.RLIMIT_AS), signal.signal(signal.SIGPROF, stop)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + MOST_BYTES, limits[1]))
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_AS, limits)
        signal.signal(signal.SIGPROF, handler)


def fuzz(samples, parse, count):
    """Call `parse` with `samples`, a dict of bytes, and then `count` times with one of them damaged."""
    parse(samples)
    faults, refused = {}, 0
    for turn in range(count * TIMES):
        chance = random.Random(f"{SEED} {turn}")
        name = chance.choice(list(samples))
        damaged = mutated(samples[name], chance)
        try:
            with capped():
                parse(samples | {name: damaged})
        except fs.FacesieveError:
            refused += 1
        except (Exception, TooSlow) as error:
            frames = [x for x in traceback.extract_tb(error.__traceback__) if "/facesieve/" in x.filename]
            place = (frames or traceback.extract_tb(error.__traceback__))[-1]
            about = f"turn {turn}, {name}: {error!r:.200} for {damaged!r:.400}"
            faults.setdefault(f"{type(error).__name__} at {place.filename}:{place.lineno}", about)
    if faults:
        pytest.fail("\n".join(f"{place}: {about}" for place, about in faults.items()), pytrace=False)
    assert refused


def files_in(folder):
    return {path.name: path.read_bytes() for path in sorted(folder.iterdir(), key=lambda x: x.name[::-1])}


def put(folder, files):
    for name, data in files.items():
        (folder / name).write_bytes(data)


@pytest.fixture
def gallery():
    gallery = fs.Gallery(4, engine="cpu")
    gallery.add(ROWS, *LABELS)
    return gallery


def read_soundly(path):
    features, *labels = fs.read_features(path)
    assert features.values.ndim == 2
    assert all(each is None or len(each) == len(features) for each in labels)
    return features


@pytest.mark.parametrize("ending", ["npy", "npz", "csv", "tsv", "jsonl", "parquet", "fvecs", "raw"])
def test_files_of_features(ending, gallery, tmp_path):
    path = tmp_path / f"faces.{ending}"
    if ending == "fvecs":
        formats.write(
            path, [gallery.lookup(gallery.ids)._replace(features=fs.Features(np.eye(4, dtype="f")))]
        )
    else:
        formats.export(gallery, path)

    def parse(files):
        put(tmp_path, files)
        features = read_soundly(path)
        if ending == "npy" and files[path.name] != sound[path.name]:
            np.testing.assert_array_equal(features.values, np.atleast_2d(np.load(path)))

    fuzz(sound := files_in(tmp_path), parse, 80)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "1.5 2.5 -3.25\n4 5e-1 6\n"),
        ("a.csv", 'id;subject;feature\r\n1;"A ""x""";"[1, 2.5]"\r\n2;;"[3, 4]"\r\n'),
        ("a.json", '[{"id": 1, "feature": [1, 2.5], "tags": {"a": ["b"]}}, {"id": 2, "feature": [3, 4]}]'),
        ("a.jsonl", "[1, 2.5]\n[3, 4]\n"),
    ],
    ids=range(4),
)
def test_typed_files(name, text, tmp_path):
    fuzz({name: text.encode()}, lambda files: (put(tmp_path, files), read_soundly(tmp_path / name)), 80)


def test_a_header_that_claims_gigabytes(tmp_path):
    (tmp_path / "a.npy").write_bytes(b"\x93NUMPY\x02\x00\xff\xff\xff\xff{}")
    with capped(), pytest.raises(fs.InputError, match="header claims"):
        fs.read_features(tmp_path / "a.npy")


def test_arrays_within_a_sound_npz(gallery, tmp_path):
    formats.export(gallery, path := tmp_path / "faces.npz")

    def parse(members):
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in members.items():
                archive.writestr(name, data)
        read_soundly(path)

    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    fuzz(members, parse, 80)


@pytest.mark.parametrize("binary", [False, True])
def test_requests(binary):
    features = ROWS if binary else {"values": ROWS.values.tolist(), "dtype": "int8", "scale": [1, 2, 3, 4]}
    body = pack({"features": features, "k": 3, "max_distance": 0.5, "where": {"site": ["x", 1]}})

    def parse(bodies):
        asked, photo, _ = parse_body(schema.Search, bodies["search"], BINARY if binary else "", Limits())
        if photo is None:
            again = parse_body(schema.Search, pack({"features": asked.features}), BINARY, Limits()).message
            assert again.features.to_bytes() == asked.features.to_bytes()
        schema.text_of(asked.where)

    fuzz({"search": body}, parse, 300)


def test_a_models_description(tmp_path, monkeypatch):
    shapes = {"x": ["n", 3, 8, 8], "y": ["n", 192]}
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name, shape in shapes.items()]
    graph = helper.make_graph([helper.make_node("Flatten", ["x"], ["y"])], "flat", *ends)
    network = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    (tmp_path / "flat.onnx").write_bytes(network.SerializeToString())
    Image.effect_mandelbrot((20, 20), (-2, -1, 1, 1), 30).save(tmp_path / "face.png")
    embedder = {"kind": "onnx", "name": "flat", "files": ["flat.onnx"], "size": [8, 8], "channels": "rgb"}
    embedder |= {"mean": [1, 2, 3], "std": 128, "template": [[2, 3], [6, 3], [4, 5], [3, 7], [5, 7]]}
    description = {"format": 1, "detector": {"kind": "none", "options": {}}, "embedder": embedder}

    def parse(files):
        put(tmp_path, files)
        assert Pipeline.load(tmp_path, "none").features([tmp_path / "face.png"]).values.shape == (1, 192)

    def offline(*_):
        raise fs.FacesieveError("a description with no embedder means the default, which is not downloaded")

    monkeypatch.setattr("facesieve.photos.models._hub", offline)
    fuzz({"model.json": json.dumps(description).encode()}, parse, 200)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_photos(kind):
    """Pillow parses them, but one photo's stray exception would end a whole enrolment."""
    exif, file = Image.Exif(), io.BytesIO()
    exif.update({0x0112: 6, 0x010F: "maker", 0x011A: 72})
    Image.effect_mandelbrot((12, 8), (-2, -1, 1, 1), 30).save(file, kind, exif=exif)

    def parse(files):
        picture = read_picture(io.BytesIO(files[kind]))
        assert (picture.dtype, picture.shape[2]) == (np.uint8, 3)

    fuzz({kind: file.getvalue()}, parse, 100)


def test_bitstreams(tmp_path):
    build = build_named("small")

    def parse(parts):
        whole = package({Section.USER_METADATA: parts["build"]}, build.platform)
        (tmp_path / "a.xclbin").write_bytes(parts["file"] if parts["build"] == described else whole)
        found = Bitstream.read(tmp_path / "a.xclbin").build
        assert type(build).from_json(found.to_json()) == found

    described = build.to_json().encode()
    fuzz(
        {"build": described, "file": package({Section.USER_METADATA: described}, build.platform)}, parse, 300
    )


def test_a_gallerys_own_files(gallery, tmp_path):
    """A search trusts the rows that it scans, so `check` must find any damage that changes its answer."""
    gallery.save(folder := tmp_path / "g")

    def content(gallery):
        features, ids, *labels = gallery.lookup(LABELS[0])
        return features.to_bytes(), ids.tolist(), labels, gallery.ids.tolist()

    def answers(gallery):
        options = [{}, {"per_subject": True}, {"where": {"site": "x"}}, {"subjects": "Ana"}]
        return [plain(gallery.search(ROWS, 2, **each)) for each in options]

    def parse(files):
        shutil.rmtree(folder)
        folder.mkdir()
        put(folder, files)
        with fs.Gallery.open(folder, engine="cpu") as opened:
            faults = opened.check()
            for ask, expected in wanted.items():
                with suppress(*[fs.FacesieveError] * bool(faults)):
                    assert ask(opened) == expected or (faults and ask is answers)
            opened.info()

    wanted = {ask: ask(gallery) for ask in (content, answers)}
    fuzz(files_in(folder), parse, 60)
