import os
import subprocess
import sys

import pytest

from bridge.catalog.search.embeddings import MODEL_FILES, REPOSITORY
from bridge.config.paths import cache_dir

# Leaves the loading thread behind, as a bridge does that is stopped just after its start.
PROGRAM = """
import atexit, pathlib, sys, threading, time
from bridge.catalog import load_embedder

threading.Thread(target=load_embedder, args=[pathlib.Path(sys.argv[1])], daemon=True).start()
while "onnxruntime" not in sys.modules:
    time.sleep(0.001)
atexit.register(lambda: print("tokenizers" in sys.modules))
"""


def test_exit_waits_for_the_search_models_native_code(tmp_path):
    model = cache_dir() / "models" / REPOSITORY
    if not (model / MODEL_FILES[0]).exists():
        pytest.skip("needs the search model, which `make test` downloads")
    env = os.environ | {"BRIDGE_SEMANTIC_MODEL": str(model)}
    done = subprocess.run([sys.executable, "-c", PROGRAM, tmp_path], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "True\n"), done.stderr
