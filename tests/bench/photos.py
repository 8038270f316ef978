"""Accuracy and speed from photos and video, with the test models. It fails where a part misses its mark."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import cv2
import numpy as np
import onnxruntime

from facesieve import Gallery
from facesieve.cli import run
from facesieve.native.cores import cores
from facesieve.photos import Pipeline, Watch, read_picture
from facesieve.photos.description import Description
from facesieve.photos.detectors import YuNet
from facesieve.photos.faces import ARCFACE
from facesieve.photos.video import Video
from tests.photos import models, scenes
from tests.photos.scenes import Walk

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
THRESHOLD = 0.4  # the least similarity that gives a name


def enrolled(pipeline, paths):
    features = pipeline.features(paths, "central")
    gallery = Gallery(features.dim, model=features.model)
    gallery.add(features, subjects=[path.parent.name for path in paths])
    return gallery


def accuracy(pipeline, options, scratch):
    """Each person's first photo is enrolled, and the rest are probes. A probe with no face is a miss."""
    passed = True
    for name in ("lfw", "orl"):
        paths = sorted((DATA / name).glob("*/*"))
        gallery = enrolled(pipeline, [path for path in paths if path.stem == "1"])
        probes = [path for path in paths if path.stem != "1"]
        right = sum(
            not found.problem and gallery.search(found.features, 1)[0].subjects[0] == path.parent.name
            for path, found in zip(probes, pipeline.scan(probes, "central"), strict=True)
        )
        refused = sum(bool(found.problem) for found in pipeline.scan(paths))
        print(
            f"{name}: rank-1 {right}/{len(probes)} = {right / len(probes):.1%} with --face central;", end=" "
        )
        print(f"without it, {refused} of {len(paths)} photos are refused")
        passed &= right >= 0.98 * len(probes)
    return passed


def turned(pipeline, options, scratch):
    """LFW with every photo turned and no EXIF. For strangers, only the first 25 people are enrolled."""
    paths = sorted((DATA / "lfw").glob("*/*"))
    for turns in range(4):
        scanned = pipeline.scan([np.rot90(read_picture(path), turns) for path in paths], "central")
        features = {
            path: found.features for path, found in zip(paths, scanned, strict=True) if not found.problem
        }
        firsts = [path for path in features if path.stem == "1"]
        gallery = Gallery(features[firsts[0]].shape[1])
        gallery.add(
            np.concatenate([features[path] for path in firsts]), subjects=[p.parent.name for p in firsts]
        )
        right = sum(
            gallery.search(features[path], 1)[0].subjects[0] == path.parent.name
            for path in features
            if path.stem != "1"
        )
        strangers = firsts[25:]
        gallery.remove(subjects=[path.parent.name for path in strangers])
        named = sum(bool(gallery.identify(features[path][0], min_similarity=THRESHOLD)) for path in strangers)
        print(f"turned {90 * turns}°: rank-1 {right}/300; {len(paths) - len(features)} refused;", end=" ")
        print(f"{named} of {len(strangers)} strangers named")


def rates(pipeline, options, scratch):
    """The carphone clip thinned to each rate from 1 to 30 frames a second, from random starting frames."""
    pictures = [frame.picture for frame in Video(DATA / "video" / "carphone_pristine.mp4")]
    gallery = Gallery((first := pipeline.features(pictures[0])).dim)
    gallery.add(first, subjects="driver")
    failures = []
    for rate in range(1, 31):
        for start in np.random.default_rng(rate).permutation(len(pictures))[: options.starts].tolist():
            kept = [pictures[int(at)][:, :192] for at in np.arange(start, len(pictures) - 0.01, 30 / rate)]
            scenes.encode(scratch / "thinned.mp4", kept, rate=rate)
            watch = Watch(gallery, scratch / "thinned.mp4", pipeline, min_similarity=THRESHOLD)
            events = [event for step in watch for event in step.events] + watch.finish()
            if [event["subject"] for event in events if event["event"] == "leave"] != ["driver"]:
                failures.append((rate, start))
    print(
        f"rates: {len(failures)} of {30 * options.starts} clips gave other than one named track: {failures}"
    )
    return not failures


def video(pipeline, options, scratch):
    """Four known people and two strangers cross, leave, and return in other photos, among 90 enrolled."""
    people = sorted((DATA / "lfw").iterdir())
    np.random.default_rng(options.seed).shuffle(people)
    gallery = enrolled(pipeline, [person / "1.jpg" for person in people[:90]])
    a, b, c, d, x, y = people[:4] + people[-2:]
    walks = [
        Walk(a / "2.jpg", range(0, 160), (-60, 130), (700, 150)),
        Walk(b / "2.jpg", range(0, 160), (700, 130), (-60, 150)),
        Walk(x / "2.jpg", range(20, 240), (-60, 360), (700, 340), (0.6, 1)),
        Walk(c / "2.jpg", range(60, 260), (560, 540), (120, -80), (1, 0.7)),
        Walk(d / "2.jpg", range(170, 330), (320, 240), (330, 230), (0.5, 1.2)),
        Walk(y / "2.jpg", range(330, 420), (330, 230), (330, 230), (1.2, 1.1)),  # a cut, to the same place
        Walk(a / "3.jpg", range(240, 420), (700, 380), (-60, 300)),
        Walk(b / "3.jpg", range(300, 500), (-60, 100), (700, 380)),
        Walk(c / "3.jpg", range(340, 500), (700, 100), (-60, 380)),
        Walk(x / "3.jpg", range(400, 500), (100, 540), (500, 100)),
    ]
    truths, speeds = scenes.write(scratch / "clip.mp4", walks, 500, options.seed), []
    for _ in range(options.rounds):
        watch = Watch(gallery, scratch / "clip.mp4", pipeline, min_similarity=THRESHOLD)
        start = time.perf_counter()
        frames = [step.sightings for step in watch]
        speeds.append(len(frames) / (time.perf_counter() - start))
    # No tracker can name someone whose photo is too unlike the enrolled one.
    matches = gallery.identify(
        pipeline.features([w.photo for w in walks], "central"), min_similarity=THRESHOLD
    )
    nameable = [
        w for w, match in zip(walks, matches, strict=True) if match and match.subject == w.photo.parent.name
    ]
    followed, known, named, wrong = defaultdict(set), 0, 0, 0
    for number, (sightings, truth) in enumerate(zip(frames, truths, strict=True)):
        present = {walk.photo.parent.name for walk in nameable if number in walk.frames}
        for track, box, match in sightings:
            person = scenes.who(box, truth)
            followed[track].add(person)
            known += person in present
            named += person in present and bool(match) and match.subject == person
            wrong += bool(match) and match.subject != person
    swapped = sum(len(each) > 1 for each in followed.values())
    print(
        f"video: {median(speeds):.0f} frames/s; {swapped} of {watch.tracks} tracks changed person;", end=" "
    )
    print(f"{wrong} wrong names; {named} of {known} = {named / known:.1%} of the sightings", end=" ")
    print(f"of the {len(nameable)} photos that match at all are named;", end=" ")
    print(f"embedded {watch.embedded} of {watch.faces} faces = {watch.embedded / watch.faces:.1%}")
    return not swapped and not wrong and named >= 0.9 * known


def plain_loop(pipeline, options, paths):
    """A photo at a time, on the libraries' own threads. With no library for MTCNN here, it borrows ours."""
    session = onnxruntime.InferenceSession(models.FOLDER / "fr_feature.onnx")
    yunet, rows = None, []
    if isinstance(pipeline.detector, YuNet):
        file = options.detector / Description.read(options.detector).detector.files[0]
        yunet = cv2.FaceDetectorYN.create(str(file), "", (250, 250), 0.7)
    else:
        pipeline = Pipeline.load(models.FOLDER)
    for path in paths:
        picture = cv2.imread(str(path))
        while max(picture.shape) > 1280:  # at full size YuNet is slow, and misses large faces
            picture = cv2.resize(picture, None, fx=0.5, fy=0.5)
        if yunet:
            yunet.setInputSize(picture.shape[1::-1])
            faces = [row[4:14].reshape(5, 2) for row in yunet.detect(picture)[1]]
        else:
            faces = [face.points for face in pipeline.faces(cv2.cvtColor(picture, cv2.COLOR_BGR2RGB))]
        points = min(faces, key=lambda each: np.hypot(*(each[2] - np.array(picture.shape[1::-1]) / 2)))
        crop = cv2.warpAffine(picture, cv2.estimateAffinePartial2D(points, ARCFACE * 112)[0], (112, 112))
        rows.append(
            session.run(None, {"input": cv2.dnn.blobFromImage(crop, 1 / 128, None, (127,) * 3, True)})[0]
        )
    return np.concatenate(rows)


def add(options, gallery, photos):
    detector = ["--detector", options.detector] if options.detector else []
    return list(map(str, ["add", gallery, photos, "--model", models.FOLDER, "--face", "central", *detector]))


def enrolment(pipeline, options, scratch):
    """Both sides load their models within the time. Ours also hashes each photo and writes a gallery."""
    large = scratch / "large"
    for path in sorted((DATA / "lfw").glob("*/1.jpg"))[:24]:
        (large / path.parent.name).mkdir(parents=True)
        picture = cv2.copyMakeBorder(cv2.resize(cv2.imread(str(path)), (1500, 1500)), 750, 750, 1250, 1250, 0)
        cv2.imwrite(str(large / path.parent.name / path.name), picture)
    for name, folder in (("250 × 250", DATA / "lfw"), ("4000 × 3000", large)):
        paths, ours, plain = sorted(folder.glob("*/*")), [], []
        for turn in range(options.rounds):
            start = time.perf_counter()
            assert run(add(options, scratch / f"{folder.name}{turn}", folder)) == 0
            middle = time.perf_counter()
            plain_loop(pipeline, options, paths)
            ours.append(middle - start)
            plain.append(time.perf_counter() - middle)
        speeds = f"{len(paths) / median(ours):.0f} photos/s, a plain loop {len(paths) / median(plain):.0f}"
        print(f"enrolment at {name}: {speeds}: {median(np.divide(plain, ours)):.2f}×")


def memory(pipeline, options, scratch):
    """The command's peak memory. The photos are links to ORL's, which are the quickest to enrol."""
    paths = sorted((DATA / "orl").glob("*/*"))
    for count in (1000, 10_000):
        for number in range(count):
            link = scratch / f"photos{count}" / str(number // 10) / f"{number}.pgm"
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(paths[number % len(paths)])
        arguments = add(options, scratch / f"gallery{count}", scratch / f"photos{count}")
        # The child reports its own peak: the one that wait4 gives starts from this process's.
        code = "import sys, facesieve.cli as c; assert not c.run(sys.argv[1:]); "
        code += "print(open('/proc/self/status').read())"
        status = subprocess.run(
            [sys.executable, "-c", code, *arguments], stdout=subprocess.PIPE, text=True, check=True
        )
        print(f"memory: {int(status.stdout.split('VmHWM:')[1].split()[0]) / 1024:.0f} MiB for {count} photos")


def main():
    parts = {part.__name__: part for part in (accuracy, turned, rates, video, enrolment, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--detector", type=Path, help="a model folder, in place of the test MTCNN")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--starts", type=int, default=2, help="of the carphone clip at each rate, up to 120")
    parser.add_argument("--seed", type=int, default=0, help="chooses the clip's people")
    options = parser.parse_args()
    if not DATA.is_dir():
        sys.exit("this needs the research photos in ../shared/data")
    pipeline = Pipeline.load(models.folder(), options.detector)
    print(f"{type(pipeline.detector).__name__} and {pipeline.embedder.model}, on {cores()} cores")
    with tempfile.TemporaryDirectory() as scratch:
        missed = [name for name in options.only if parts[name](pipeline, options, Path(scratch)) is False]
    sys.exit(f"missed its mark: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
