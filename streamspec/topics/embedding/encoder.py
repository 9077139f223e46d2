"""Run a sentence embedding model in ONNX Runtime, from a folder or from the Hugging Face Hub."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np

from streamspec.types import Floats

MODEL_FILES = ("onnx/model.onnx", "model.onnx")
POOLING_FILE = "1_Pooling/config.json"
MAX_TOKENS, MAX_CHARACTERS = 256, 10_000
"""Only the start of a text is encoded."""


class OnnxEncoder:
    """A transformer whose tokens' states are averaged, unless its settings say to use the first."""

    def __init__(self, folder: Path) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        model = next((folder / name for name in MODEL_FILES if (folder / name).is_file()), None)
        if model is None or not (folder / "tokenizer.json").is_file():
            raise ValueError(f"an encoder needs tokenizer.json and {' or '.join(MODEL_FILES)}")
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.enable_truncation(MAX_TOKENS)
        self._tokenizer.no_padding()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # one short text is too little work to share
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        pooling = folder / POOLING_FILE
        settings = json.loads(pooling.read_bytes()) if pooling.is_file() else {}
        self._pooled = slice(1 if settings.get("pooling_mode_cls_token") else None)

    def __call__(self, texts: Sequence[str]) -> Floats:
        """Encode each text alone, so that its vector does not depend on the batch."""
        return np.array(list(map(self._encode, texts)))

    def _encode(self, text: str) -> Floats:
        tokens = self._tokenizer.encode(text[:MAX_CHARACTERS].encode(errors="replace").decode())
        inputs = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        feed = {name: np.array([inputs[name]], np.int64) for name in self._inputs}
        vector: Floats = np.atleast_2d(self._session.run(None, feed)[0][0])[self._pooled].mean(0)
        return vector


def locate(name: str) -> str:
    """Return a folder's absolute path, by which a saved model finds it again, or a model's name."""
    return str(Path(name).resolve()) if Path(name).is_dir() else name


@lru_cache(2)
def load_encoder(name: str) -> OnnxEncoder:
    """Open a folder, or fetch a model by its name. Either is done once in a process."""
    try:
        if Path(name).is_dir():
            return OnnxEncoder(Path(name))
        from huggingface_hub import snapshot_download

        wanted = [*MODEL_FILES, POOLING_FILE, "tokenizer.json"]
        # A copy in the cache comes first, since a newer revision could give other vectors.
        with suppress(FileNotFoundError, ValueError):  # there is none, or only part of one
            cached = snapshot_download(name, allow_patterns=wanted, local_files_only=True)
            return OnnxEncoder(Path(cached))
        return OnnxEncoder(Path(snapshot_download(name, allow_patterns=wanted)))
    except ImportError as error:
        raise ValueError(f"an encoder needs the `embeddings` extra: {error}") from error
    except Exception as error:  # each of the three libraries has its own classes
        reason = str(error).strip().partition("\n")[0]
        raise ValueError(
            f"cannot open the encoder {name!r} as a folder or a name: {reason}"
        ) from error
