import os
import subprocess
import sys

import pytest

# Prints the settings that ONNX Runtime would find, and stops before it is loaded.
AT_IMPORT = """
import os, sys

class Spy:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
            from huggingface_hub.constants import HF_HUB_DISABLE_TELEMETRY
            print(HF_HUB_DISABLE_TELEMETRY, flush=True)
            os._exit(0)

sys.meta_path.insert(0, Spy())
"""


@pytest.mark.parametrize("program", ["import facesieve.photos", "import facesieve.recipes, onnxruntime"])
def test_telemetry_is_off_before_onnx_runtime_is_imported(program):
    clean = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    clean.pop("DO_NOT_TRACK", None)
    child = subprocess.run(
        [sys.executable, "-c", AT_IMPORT + program], env=clean, capture_output=True, text=True
    )
    assert child.stdout.split() == ["1", "True"], child.stderr
