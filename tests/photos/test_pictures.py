import io
import os
import shutil
import unicodedata

import cv2
import numpy as np
import pytest
from PIL import Image

from facesieve import InputError, compare
from facesieve.formats.photo_files import find_photos
from facesieve.photos import Pipeline, TooManyPixelsError, read_picture

TURNS = {3: Image.ROTATE_180, 6: Image.ROTATE_90, 8: Image.ROTATE_270, 5: Image.TRANSPOSE}


def turned(orientation):
    def save(image, path):
        exif = Image.Exif()
        exif[0x0112] = orientation
        image.transpose(TURNS[orientation]).save(path, exif=exif.tobytes(), quality=95)

    return save


def deep(shift):
    return lambda image, path: Image.fromarray(np.asarray(image.convert("L")).astype("u2") << shift).save(
        path
    )


def in_mode(mode):
    return lambda image, path: image.convert(mode).save(path, quality=95)


def unended(image, path):
    """As some webcams write JPEG: whole, but for the marker that ends it."""
    image.save(path, quality=95)
    os.truncate(path, path.stat().st_size - 2)


SAVED = {
    **{f"grey-turned{n}.tif": lambda image, path, n=n: turned(n)(image.convert("L"), path) for n in TURNS},
    "grey-float.tif": lambda image, path: Image.fromarray(np.asarray(image.convert("L"), "f4") / 255).save(
        path
    ),
    "unended.jpg": unended,
    "passport.jp2": lambda image, path: image.save(path),
    **{f"turned{each}.jpg": turned(each) for each in TURNS},
    **{f"turned.{each}": turned(6) for each in ("heic", "webp", "png", "tif", "avif")},
    **{f"grey16.{each}": deep(8) for each in ("png", "tif", "pgm")},
    "grey12.png": deep(4),
    "colour16.png": lambda image, path: cv2.imwrite(
        str(path), np.asarray(image)[..., ::-1].astype("u2") * 257
    ),
    "grey.jpg": in_mode("L"),
    "grey-alpha.png": in_mode("LA"),
    "cmyk.jpg": in_mode("CMYK"),
    "cmyk.tif": in_mode("CMYK"),
    "alpha.png": in_mode("RGBA"),
    "palette.gif": in_mode("P"),
    "写真 ①.BMP": in_mode("RGB"),
    "really-png.jpg": lambda image, path: image.save(path, "PNG"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_photo_reads_the_same_however_it_was_saved(name, portrait, tmp_path):
    image = Image.open(portrait).crop((0, 0, 250, 220))
    SAVED[name](image, tmp_path / name)
    wanted = np.asarray(image.convert("L").convert("RGB") if name.startswith("grey") else image)
    picture = read_picture(tmp_path / name)
    assert picture.dtype == np.uint8
    assert np.abs(picture.astype(int) - wanted).mean() < (16 if "palette" in name else 3)


def test_a_malformed_exif_tag_does_not_spoil_a_turned_photo(tmp_path):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "maker"})
    text_as_resolution = exif.tobytes().replace(b"\x01\x0f", b"\x01\x1a")
    Image.new("RGB", (30, 20)).save(tmp_path / "a.jpg", exif=text_as_resolution)
    assert read_picture(tmp_path / "a.jpg").shape == (30, 20, 3)


def test_what_is_transparent_stays_hidden(portrait, tmp_path):
    image = Image.open(portrait)
    image.putalpha(0)
    image.save(tmp_path / "hidden.png")
    assert read_picture(tmp_path / "hidden.png").min() == 255


def test_fifty_megapixels_and_a_tight_crop_give_the_same_face(pipeline, portrait, tmp_path):
    image = Image.open(portrait)
    turned(6)(image.resize((7100, 7100), Image.NEAREST), tmp_path / "huge.jpg")
    (face,) = pipeline.faces(np.asarray(image))
    image.crop(face.box.tolist()).save(tmp_path / "tight.png")
    assert max(read_picture(tmp_path / "huge.jpg").shape) < 4000
    features = pipeline.features([portrait, tmp_path / "huge.jpg", tmp_path / "tight.png"])
    assert compare(features[0], features[1]) < 0.1
    assert compare(features[0], features[2]) < 0.25


@pytest.mark.parametrize("ending", ["jpg", "png", "webp", "heic", "tif", "gif", "ppm", "jp2"])
def test_a_file_cut_short_is_refused(ending, portrait, tmp_path):
    path = tmp_path / f"photo.{ending}"
    Image.open(portrait).save(path)
    whole = path.read_bytes()
    for length in (0, 20, len(whole) // 2, len(whole) - 200):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="damaged"):
            read_picture(path)


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    (tmp_path / "vast.pgm").write_bytes(b"P5 60000 60000 255 ")
    with pytest.raises(InputError, match="megapixels"):
        read_picture(tmp_path / "vast.pgm")


def test_a_caller_can_lower_the_limit_on_pixels(pipeline):
    header = b"P5 2000 1000 255 "  # with no pixels after it, so decoding would call it damaged
    for photo in (header, Image.new("L", (2000, 1000)), np.zeros((1000, 2000), "u1")):
        with pytest.raises(
            TooManyPixelsError, match=r"2000 × 1000 pixels is over the limit of 1\.5 megapixels"
        ):
            read_picture(photo, 1_500_000)
    with pytest.raises(InputError, match="the photo: 2000 × 1000"):
        Pipeline(pipeline.detector, pipeline.embedder, max_pixels=1_500_000).features(header)
    assert read_picture(np.zeros((1000, 2000), "u1"), 2_000_000).shape == (1000, 2000, 3)


def test_a_photo_in_memory_gives_the_features_of_its_file(pipeline, portrait, tmp_path):
    path = tmp_path / "turned.png"
    turned(6)(Image.open(portrait), path)
    wanted, array, image = pipeline.features(path).values, read_picture(path), Image.open(path)
    rgba = np.dstack([array, np.full(array.shape[:2], 255, "u1")])
    for photo in (
        path.read_bytes(),
        bytearray(path.read_bytes()),
        io.BytesIO(path.read_bytes()),
        image,
        rgba,
    ):
        assert np.array_equal(pipeline.features(photo).values, wanted)
    assert image.getexif()[0x0112] == 6  # the caller's image is left as it was
    for photos in (np.stack([array, array]), [image, array[..., ::-1].copy()[..., ::-1]]):
        assert np.array_equal(pipeline.features(photos).values, [wanted, wanted])


@pytest.mark.parametrize(
    ("photo", "message"),
    [
        (None, "not NoneType"),
        ([b"not a photo"], "photo 0: damaged"),
        (np.zeros((50, 50, 3)), "must be uint8, not float64"),
        (np.zeros((3, 50, 50), "u1"), r"not \(3, 50, 50\)"),
        (np.zeros((0, 50, 3), "u1"), "no pixels"),
        (io.StringIO("text"), "open it in binary mode"),
    ],
)
def test_what_is_not_a_photo_is_refused_by_its_cause(photo, message, pipeline):
    with pytest.raises(InputError, match=message):
        pipeline.features(photo)


def test_recycle_bins_and_thumbnails_are_not_people(tmp_path):
    for name in ("Ann/1.jpg", "Ann/@eaDir/1.jpg/THUMB.jpg", "#recycle/Bo/1.jpg", "$Recycle.Bin/$R1.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    with pytest.warns(UserWarning, match="recycle bins and thumbnails are left out: 3"):
        assert [photo.id for photo in find_photos(tmp_path)] == ["Ann/1.jpg"]


def test_folders_name_the_subjects(tmp_path):
    decomposed = unicodedata.normalize("NFD", "Zoë")
    for name in (
        "loose.JPG",
        f"{decomposed}/2020/a.heic",
        "Ana/._a.jpg",
        "Ana/a.jpg",
        "Ana/notes.txt",
        ".cache/b.jpg",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "Ana" / "up").symlink_to(tmp_path)
    with pytest.warns(UserWarning, match=r"1, such as .*notes\.txt"):
        found = [photo[1:] for photo in find_photos(tmp_path)]
    assert found == [("Ana/a.jpg", "Ana"), ("Zoë/2020/a.heic", "Zoë"), ("loose.JPG", None)]
    assert find_photos(tmp_path / "loose.JPG", "Bo")[0][1:] == ("Bo/loose.JPG", "Bo")
    shutil.rmtree(tmp_path / decomposed / "2020")
    with pytest.raises(InputError, match="holds no photos"):
        find_photos(tmp_path / decomposed)
