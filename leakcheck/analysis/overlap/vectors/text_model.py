"""Locates and loads the spec's `text_model`. A model's own code is never run, and no weights are unpickled."""

import hashlib
import math
from functools import cached_property
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from leakcheck.core.errors import InputError
from leakcheck.core.facts import fact
from leakcheck.core.inputs import DependencyTracker
from leakcheck.core.progress import Progress
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Matrix

# Configurations, vocabularies and weights. Nothing else is downloaded.
MODEL_SUFFIXES = (".json", ".txt", ".model", ".safetensors")
# Room in the model's window for its special tokens, and for a chunk that tokenizes differently by itself.
RESERVED_TOKENS = 8
# The window of a model that declares none, or a longer one. One embedding cannot represent more text in detail.
MAX_WINDOW_TOKENS = 512


class TextModel(Struct, frozen=True, dict=True):
    """A sentence-transformers model on disk, which is loaded when it is first used."""

    spec: Spec
    directory: Path
    # Identifies the content of the model's files.
    digest: str

    def split_into_chunks(self, text: str) -> list[str]:
        """Divide `text` into the fewest equal chunks that fit the model's window."""
        tokenizer = self._model.tokenizer
        window = min(self._model.max_seq_length or MAX_WINDOW_TOKENS, MAX_WINDOW_TOKENS) - RESERVED_TOKENS
        # Without token offsets, assume a token for every two characters.
        if not getattr(tokenizer, "is_fast", False):
            offsets = list(range(0, len(text), 2))
        else:
            tokens = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
            offsets = [start for start, _ in tokens["offset_mapping"]]
        chunk_count = math.ceil(len(offsets) / window)
        starts = [offsets[len(offsets) * index // chunk_count] for index in range(1, chunk_count)]
        return [text[start:end] for start, end in pairwise([0, *starts, len(text)])]

    def encode_chunks(self, chunks: list[str]) -> Matrix:
        """Return one unit vector per chunk."""
        return np.asarray(self._model.encode(chunks, normalize_embeddings=True, show_progress_bar=False), np.float32)

    @cached_property
    def _model(self) -> Any:
        from sentence_transformers import SentenceTransformer
        from transformers.utils import logging

        has_progress_bars = logging.is_progress_bar_enabled()
        logging.disable_progress_bar()
        try:
            return SentenceTransformer(
                str(self.directory),
                trust_remote_code=False,
                local_files_only=True,
                model_kwargs={"use_safetensors": True},
            )
        except Exception as error:  # Each library that reads a model's files has its own exceptions.
            cause = _summarize_error(error)
            if "trust_remote_code" in str(error):
                cause = "it needs its own code, which leakcheck never runs"
            raise _build_error(self.spec, f"cannot be loaded ({cause}). Name a sentence-transformers model.") from None
        finally:
            if has_progress_bars:
                logging.enable_progress_bar()


@fact
def locate_text_model(spec: Spec, dependencies: DependencyTracker, progress: Progress) -> TextModel:
    """Find the model's directory, or download it. Raises `InputError` if the model cannot be used."""
    assert spec.text_model
    if not find_spec("sentence_transformers"):
        raise _build_error(spec, 'needs sentence-transformers. Install the `semantic` extra: pip install ".[semantic]"')
    directory = spec.origin.directory / Path(spec.text_model).expanduser()
    # A directory takes precedence over a name, so the result also depends on its absence.
    dependencies.track_dependency(directory)
    if not directory.is_dir():
        progress.set_status("downloading the text model")
        directory = _download_model(spec, spec.text_model)
        # The hub's cache records here which revision the name refers to.
        dependencies.track_dependency(directory.parents[1] / "refs" / "main")
    paths = sorted(path for path in directory.rglob("*") if path.suffix in MODEL_SUFFIXES and path.is_file())
    safetensors_directories = {path.parent for path in paths if path.suffix == ".safetensors"}
    if not safetensors_directories or any(
        not path.with_name("model.safetensors").is_file() for path in directory.rglob("pytorch_model.bin")
    ):
        raise _build_error(
            spec, "lacks safetensors weights, and pickled weights are never loaded. Save it as safetensors."
        )
    for path in paths:
        dependencies.track_dependency(path)
    digests = [(path.relative_to(directory).as_posix(), dependencies.digests[path]) for path in paths]
    return TextModel(spec, directory, hashlib.sha256(ascii(digests).encode()).hexdigest())


def _download_model(spec: Spec, name: str) -> Path:
    if name.startswith((".", "/", "~")) or name.count("/") != 1:
        raise _build_error(spec, "is neither a directory nor a hub name like sentence-transformers/all-MiniLM-L6-v2.")
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    try:
        with disable_progress_bars():
            return Path(snapshot_download(name, allow_patterns=[f"*{suffix}" for suffix in MODEL_SUFFIXES]))
    except Exception as error:  # The hub's client also raises the exceptions of its HTTP library.
        problem = f"is not a directory, and cannot be downloaded ({_summarize_error(error)})"
        raise _build_error(spec, f"{problem}. Check the name and the connection.") from None


def _summarize_error(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def _build_error(spec: Spec, problem: str) -> InputError:
    return spec.origin.build_error(("text_model",), f"`text_model` {spec.text_model!r} {problem}")
