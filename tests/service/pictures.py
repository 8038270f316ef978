"""A model that needs no download and no real faces: a picture's feature is its 8 × 8 thumbnail."""

import io
import json

import numpy as np
from onnx import TensorProto, helper
from PIL import Image


def thumbnail_model(folder):
    shapes = {"x": ["n", 3, 8, 8], "y": ["n", 192]}
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name, shape in shapes.items()]
    graph = helper.make_graph([helper.make_node("Flatten", ["x"], ["y"])], "flat", *ends)
    network = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    embedder = {"kind": "onnx", "name": "thumbnail", "files": ["flat.onnx"], "size": [8, 8]}
    embedder |= {"channels": "rgb", "mean": 127, "std": 128}
    folder.mkdir(exist_ok=True)
    (folder / "flat.onnx").write_bytes(network.SerializeToString())
    description = {"format": 1, "detector": {"kind": "none"}, "embedder": embedder}
    (folder / "model.json").write_text(json.dumps(description))
    return folder


def picture(person, take=0, side=64):
    """A JPEG. Those of one person are alike to the thumbnail model, and others are not."""
    pixels = np.random.default_rng(person).integers(40, 216, (8, 8, 3))
    pixels += np.random.default_rng([person, take]).integers(-40, 40, (8, 8, 3))
    file = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).resize((side, side), Image.Resampling.NEAREST).save(file, "JPEG")
    return file.getvalue()
