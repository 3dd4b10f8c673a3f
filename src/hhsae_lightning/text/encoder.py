"""Texts -> vectors, by a model of sentence-transformers. Each text is encoded once, and kept on disk under its hash."""

import hashlib
import sqlite3
from contextlib import closing, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path
from tqdm import tqdm

from hhsae_lightning.errors import UserError

LONGEST = 10_000  # characters of a text. An encoder reads fewer, but would first split all of it into tokens.
CHUNK = 512  # texts between two writes to the cache, so that a run that is stopped loses little
device: str | None = None  # with None, the library picks a GPU if there is one


def use_accelerator(accelerator: str) -> None:
    """From now on, encode on the CPU if `accelerator` is "cpu"."""
    global device
    device = "cpu" if accelerator == "cpu" else None


def require_extra() -> None:
    if find_spec("sentence_transformers") is None:
        raise UserError("A model of text needs the text extra: pip install 'hhsae-lightning[text]'")


def cannot_open(name: str, error: Exception, role: str = "The encoder") -> UserError:
    return UserError(
        f"{role} {name} cannot be opened: {str(error).strip().splitlines()[0][:300]}\nGive a folder, or a "
        "hub's full name such as sentence-transformers/all-MiniLM-L6-v2. A model with code of its own is not run."
    )


def identify(name: str, role: str = "The encoder") -> tuple[str, str]:
    """The encoder's lasting name and its revision: the hub's commit, or a hash of the folder's files."""
    require_extra()
    if (folder := Path(name).expanduser()).is_dir():
        digest = hashlib.sha256()
        for path in sorted(folder.rglob("*")):
            if path.is_file() and not any(part.startswith(".") for part in path.relative_to(folder).parts):
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        return str(folder.absolute()), digest.hexdigest()[:40]
    from huggingface_hub import errors, hf_hub_download

    try:
        with suppress(errors.EntryNotFoundError):  # a static model has only this file, a plain transformer the next
            return name, Path(hf_hub_download(name, "modules.json")).parent.name
        return name, Path(hf_hub_download(name, "config.json")).parent.name
    except Exception as error:  # the hub's client raises a dozen kinds
        raise cannot_open(name, error, role) from error


def find_folder(name: str, revision: str) -> str:
    """The encoder's folder where it was, or else under its name in the current folder, as on another machine."""
    for folder in (Path(name), Path(Path(name).name)):
        if folder.is_dir() and (found := identify(str(folder)))[1] == revision:
            return found[0]
    raise UserError(
        f"The model was trained with the encoder in {name}, which has gone or changed. "
        f"Put a copy there, or in the current folder as {Path(name).name}."
    )


@cache
def load(name: str, revision: str, device: str | None = None) -> Any:
    require_extra()
    source, commit = (find_folder(name, revision), None) if Path(name).is_absolute() else (name, revision)
    from sentence_transformers import SentenceTransformer

    try:
        return SentenceTransformer(source, revision=commit, device=device, trust_remote_code=False)
    except Exception as error:
        raise cannot_open(name, error) from error


@cache
def temporary_cache(path: Path) -> sqlite3.Connection:
    """It stands in for the one at `path`, and is gone when the process ends."""
    return sqlite3.connect("", check_same_thread=False)


def encode(texts: list[str], name: str, revision: str) -> np.ndarray:
    """At least one text -> unit vectors (texts, width). The encoder is opened only for those that the cache lacks."""
    model_key = hashlib.sha256(f"{name} {revision}".encode()).hexdigest()[:20]
    path = user_cache_path("hhsae_lightning") / f"vectors-{model_key}.sqlite"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=600)) as store:
            return through_cache(store, texts, name, revision)
    except (OSError, sqlite3.DatabaseError) as error:
        if type(error) is sqlite3.DatabaseError:  # damaged, and not just unwritable, so the next call starts anew
            with suppress(OSError):
                path.unlink()
        return through_cache(temporary_cache(path), texts, name, revision)


def is_whole(vector: object) -> bool:
    """SQLite does not notice damage within a value, but such a vector no longer has a length of 1."""
    if not isinstance(vector, bytes) or len(vector) % 4:
        return False
    return bool(abs(np.linalg.norm(np.frombuffer(vector, np.float32).astype(float)) - 1) < 0.01)


def through_cache(store: sqlite3.Connection, texts: list[str], name: str, revision: str) -> np.ndarray:
    keys = [hashlib.sha256(text[:LONGEST].encode()).digest() for text in texts]
    store.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
    query, distinct = "SELECT vector FROM vectors WHERE key = ?", dict(zip(keys, texts, strict=True))
    known = {key: vector for key in distinct for [vector] in store.execute(query, (key,)) if is_whole(vector)}
    new = sorted(distinct.keys() - known.keys(), key=lambda key: (len(distinct[key]), key))  # less padding
    with tqdm(total=len(new), desc="Encoding", unit=" texts", leave=False, disable=len(new) <= CHUNK) as bar:
        for start in range(0, len(new), CHUNK):
            chunk = new[start : start + CHUNK]
            vectors = load(name, revision, device).encode(
                [distinct[key][:LONGEST] for key in chunk], normalize_embeddings=True, show_progress_bar=False
            )
            made = {key: vector.astype(np.float32).tobytes() for key, vector in zip(chunk, vectors, strict=True)}
            with store:
                store.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", made.items())
            known |= made
            bar.update(len(chunk))
    return np.frombuffer(b"".join(known[key] for key in keys), np.float32).reshape(len(keys), -1)
