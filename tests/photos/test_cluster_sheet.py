import shutil

import numpy as np
from PIL import Image


def test_a_pile_of_photos_gets_a_line_for_each_person(command, lfw, tmp_path):
    (tmp_path / "pile").mkdir()
    for index, photo in enumerate([lfw[0] / "1.jpg", lfw[1] / "1.jpg", lfw[1] / "2.jpg"]):
        shutil.copy(photo, tmp_path / "pile" / f"{index}.jpg")
    status, rows, _ = command(
        "cluster", "pile", "--max-distance", 0.6, "--sheet", "a.png", "--format", "jsonl"
    )
    assert (status, [row["cluster"] for row in rows]) == (0, [1, 0, 0])
    page = np.asarray(Image.open("a.png").convert("L"))
    height, width = page.shape
    shaded = [
        (page[y : y + 60, x : x + 60] < 200).any()
        for y in (40, height // 2 + 40)
        for x in (40, width // 2 + 40)
    ]
    assert shaded == [True, True, True, False]
