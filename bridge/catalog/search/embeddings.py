"""Search by meaning, with a small sentence-embedding model. Needs the `semantic` extra."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from hashlib import sha256
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import structlog

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Vectors = NDArray[np.float32]

log = structlog.get_logger()

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MODEL_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
MAX_TOKENS = 128
BATCH = 50


class Embedder:
    """Turns texts into unit vectors. Safe to share between threads."""

    def __init__(self, model: Path, tokenizer: Path, cache_dir: Path) -> None:
        # Read on import, which would otherwise make a device id and queue events for its makers.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime  # type: ignore[import-untyped]
        from tokenizers import Tokenizer, Truncation

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        # Texts are short, and a pool of spinning threads would starve the event loop.
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self._inputs = [item.name for item in self._session.get_inputs()]
        settings = Tokenizer.from_file(tokenizer)
        settings.padding, settings.truncation = None, Truncation(MAX_TOKENS)
        self._tokenizer = settings.compile()
        self._background = threading.Lock()
        self._cache = cache_dir / f"embeddings-{sha256(model.read_bytes()).hexdigest()[:16]}.sqlite"

    def embed(self, text: str) -> "Vectors":
        # One text at a time: in a quantised model, a batch's other texts would change the vector.
        import numpy as np

        ids = np.array([self._tokenizer.encode(text).ids], dtype=np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = self._session.run(None, {name: feed[name] for name in self._inputs})[0][0].mean(axis=0)
        return np.asarray(mean / np.linalg.norm(mean), dtype=np.float32)

    def embed_all(self, texts: Sequence[str]) -> "Vectors":
        """A row for each text, kept on disk by the text's hash."""
        import numpy as np

        keys = [sha256(text.encode()).digest() for text in texts]
        vectors: dict[bytes, bytes] = {}
        try:
            self._cache.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._cache, isolation_level=None)) as db:
                db.execute("PRAGMA synchronous = OFF")
                db.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
                for key, text in zip(keys, texts, strict=True):
                    row = db.execute("SELECT vector FROM vectors WHERE key = ?", [key]).fetchone()
                    vectors[key] = row[0] if row else self.embed(text).tobytes()
                    if not row:
                        db.execute("INSERT OR IGNORE INTO vectors VALUES (?, ?)", [key, vectors[key]])
        except (OSError, sqlite3.Error) as error:
            log.warning("embeddings are not cached", path=str(self._cache), error=str(error))
        rows = [vectors.get(key) or self.embed(text).tobytes() for key, text in zip(keys, texts, strict=True)]
        return np.frombuffer(b"".join(rows), dtype=np.float32).reshape(len(rows), -1)

    def embed_later(
        self,
        documents: Iterator[Sequence[str]],
        deliver: "Callable[[Vectors], None]",
        before: "Vectors | None" = None,
    ) -> threading.Thread:
        """Deliver the rows of `before`, and one for each document: the mean of its passages' vectors.

        The thread works one batch at a time among all jobs, and gives up when the program ends.
        """
        import numpy as np

        def work() -> None:
            batches = [] if before is None else [before]
            while batch := list(islice(documents, BATCH)):
                with self._background:
                    if not threading.main_thread().is_alive():
                        return
                    passages = [self.embed_all(texts) for texts in zip(*batch, strict=True)]
                    batches.append(np.mean(passages, axis=0))
                time.sleep(0)  # Lets a waiting job take its turn.
            deliver(np.concatenate(batches))

        # Not a daemon: stopping a thread inside the model's native code would abort the process.
        thread = threading.Thread(target=work, name="embeddings", daemon=False)
        thread.start()
        return thread


def load_embedder(cache_dir: Path) -> Embedder | None:
    """The model, downloaded if it is not at hand. None if there is none to be had. This blocks."""
    if not all(map(find_spec, ("huggingface_hub", "numpy", "onnxruntime", "tokenizers"))):
        log.debug("searching by keyword only", reason="the `semantic` extra is not installed")
        return None
    folder = os.environ.get("BRIDGE_SEMANTIC_MODEL")
    if folder == "off":
        log.debug("searching by keyword only", reason="BRIDGE_SEMANTIC_MODEL is off")
        return None
    try:
        if folder:
            model = next((Path(folder, name) for name in MODEL_FILES if Path(folder, name).is_file()), None)
            if not model:
                raise FileNotFoundError(f"BRIDGE_SEMANTIC_MODEL: no model.onnx in {folder}")
            tokenizer = Path(folder, "tokenizer.json")
        else:
            model, tokenizer = (_fetch(name, cache_dir) for name in (MODEL_FILES[0], "tokenizer.json"))
        # Python waits for a pool's thread at exit. Ending the caller's inside native code would abort it.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(Embedder, model, tokenizer, cache_dir).result()
    except Exception as error:  # onnxruntime and tokenizers raise bare Exceptions
        log.warning("searching by keyword only", reason=f"no embedding model: {error}")
        return None


def _fetch(name: str, cache_dir: Path) -> Path:
    folder = cache_dir / "models" / REPOSITORY
    if not (folder / name).is_file():
        from huggingface_hub import hf_hub_download

        log.info("downloading the embedding model", repository=REPOSITORY, file=name)
        hf_hub_download(REPOSITORY, name, local_dir=folder, token=False)
    return folder / name
