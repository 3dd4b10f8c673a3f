"""`data=activations`: what one layer of a Hugging Face model makes of each token of a text."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from filelock import FileLock
from platformdirs import user_cache_path
from torch import Tensor
from torch.nn.functional import cross_entropy
from tqdm import tqdm

from hhsae_lightning.data.module import DataModule
from hhsae_lightning.data.settings import DataSettings
from hhsae_lightning.data.table import Table
from hhsae_lightning.data.vector_table import vector_table
from hhsae_lightning.data.words import marked
from hhsae_lightning.errors import UserError, check_range
from hhsae_lightning.progress import refresh_seconds
from hhsae_lightning.text import encoder
from hhsae_lightning.text.vectors import VectorFile
from hhsae_lightning.writing import replacing

BATCH = 8  # sequences
BEFORE, AFTER = 12, 5  # the tokens that are shown around each
SPLICED = 24  # held-out sequences, on which the model's loss is measured


@dataclass(frozen=True)
class ActivationSettings(DataSettings):
    model: str | None = None  # its name on the hub, or its folder. Code of its own is never run.
    layer: int | None = None  # the output of this block, counted from 1; by default the middle one
    path: str | None = None  # a file of text, which may be compressed
    tokens: int = 200_000  # the most that are read, from the start of the file
    sequence: int = 128  # tokens that go through the model together. The first gives no row.

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "data.", "layer", 1)
        check_range(self, "data.", "tokens sequence", 2)


class Reached(Exception):
    """Ends a pass at the layer, since the later ones would only cost time."""


class ActivationsDataModule(DataModule):
    """A row for each token of `path=`, from `layer=` of `model=`. They are kept in the user's cache folder."""

    Settings = ActivationSettings
    settings: ActivationSettings

    def load(self, loader: str) -> Any:
        import transformers

        name, revision = self.identity
        try:
            return getattr(transformers, loader).from_pretrained(name, revision=revision, trust_remote_code=False)
        except Exception as error:  # the library raises a dozen kinds
            raise encoder.cannot_open(name, error, "data.model") from error

    @cached_property
    def identity(self) -> tuple[str, str]:
        if self.settings.model is None or self.settings.path is None:
            raise UserError("data=activations needs data.model=NAME and data.path=FILE, a file of text.")
        return encoder.identify(self.settings.model, "data.model")

    @cached_property
    def tokenizer(self) -> Any:
        return self.load("AutoTokenizer")

    @cached_property
    def predicts(self) -> bool:
        """Whether it is a model that predicts the next token, and so has a loss."""
        classes = self.load("AutoConfig").architectures or []
        return any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in classes)

    @cached_property
    def network(self) -> Any:
        device = encoder.device or ("cuda" if torch.cuda.is_available() else "cpu")
        network = self.load("AutoModelForCausalLM" if self.predicts else "AutoModel")
        return (network.get_encoder() if network.config.is_encoder_decoder else network).to(device).eval()

    @cached_property
    def layer(self) -> int:
        config, settings = self.load("AutoConfig").get_text_config(), self.settings
        if (settings.layer or 1) > config.num_hidden_layers:
            raise UserError(f"data.layer is {settings.layer}, but the model has {config.num_hidden_layers} layers.")
        if settings.sequence > (longest := getattr(config, "max_position_embeddings", settings.sequence)):
            raise UserError(f"data.sequence is {settings.sequence}, but the model reads {longest} tokens at most.")
        return settings.layer or max(config.num_hidden_layers // 2, 1)

    @cached_property
    def ids(self) -> np.ndarray:
        """The text's tokens (sequences, data.sequence)."""
        settings, ids = self.settings, list[int]()
        try:
            packed = pa.input_stream(Path(str(settings.path)).expanduser(), "detect")
            with TextIOWrapper(packed, settings.encoding) as file:
                while len(ids) < settings.tokens and (text := "".join(islice(file, 200)).lstrip("\ufeff")):
                    ids += self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
        except (OSError, UnicodeError) as error:
            raise UserError(f"Cannot read data.path={settings.path} as {settings.encoding} text: {error}") from error
        if (count := min(len(ids), settings.tokens) // settings.sequence) < 5:
            raise UserError(f"There are {len(ids):,} tokens, and five sequences are needed. Lower data.sequence.")
        return np.reshape(ids[: count * settings.sequence], (count, -1))

    @torch.no_grad()
    def run(self, ids: np.ndarray, change: Callable[[Tensor], Tensor]) -> Any:
        """One pass, in which `change` replaces the layer's output (sequences, tokens, width)."""
        count = self.network.config.get_text_config().num_hidden_layers
        lists = (part for part in self.network.modules() if isinstance(part, torch.nn.ModuleList))
        if (blocks := next((part for part in lists if len(part) == count), None)) is None:
            raise UserError(f"The layers of {self.settings.model} are not a list of blocks, so none can be read.")

        def hook(_: Any, inputs: Any, out: Any) -> Any:
            return (change(out[0]), *out[1:]) if isinstance(out, tuple) else change(out)

        with blocks[self.layer - 1].register_forward_hook(hook):
            return self.network(torch.tensor(ids, device=self.network.device))

    def activations(self) -> Iterator[np.ndarray]:
        """(rows, width) for each batch. A sequence's first token is left out, since models park attention there."""
        found: list[np.ndarray] = []

        def keep(out: Tensor) -> Tensor:
            found.append(out[:, 1:].flatten(0, 1).float().cpu().numpy())
            raise Reached

        for start in tqdm(range(0, len(self.ids), BATCH), "Activations", leave=False, mininterval=refresh_seconds()):
            with suppress(Reached):
                self.run(self.ids[start : start + BATCH], keep)
            yield found.pop()

    def cached(self) -> Path:
        facts = repr((self.identity, self.layer, self.ids.shape)).encode() + self.ids.tobytes()
        path = user_cache_path("hhsae_lightning") / f"activations-{hashlib.sha256(facts).hexdigest()[:20]}.npy"
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):  # the jobs of a sweep may start together
            if not path.exists():
                with replacing(path) as scratch, scratch.open("wb") as file:
                    for rows in self.activations():
                        if not file.tell():
                            header = np.lib.format.header_data_from_array_1_0(rows)
                            shape = self.ids[:, 1:].size, rows.shape[1]
                            np.lib.format.write_array_header_1_0(file, header | {"shape": shape})
                        file.write(rows.tobytes())
        return path

    def in_context(self, row: int) -> str:
        sequence, place = divmod(row, self.ids.shape[1] - 1)
        ids, place = self.ids[sequence].tolist(), place + 1
        start, ends = max(place - BEFORE, 0), (place, place + 1, place + 1 + AFTER)
        before, with_it, whole = (self.tokenizer.decode(ids[start:end]) for end in ends)
        return marked(before, with_it[len(before) :], whole[len(with_it) :])

    def read(self) -> Table:
        name = self.settings.name or f"layer {self.layer} of {Path(self.identity[0]).name}"
        table = vector_table(name, VectorFile(str(path := self.cached())), block=self.ids.shape[1] - 1)
        hidden = table.hidden.assign(text=list(map(self.in_context, table.source.places.tolist())))
        return replace(table, hidden=hidden, shown=["text"]).noted(f"The cache holds these rows, as {path.name}.")

    def measure(self, rebuild: Callable[[np.ndarray], np.ndarray]) -> dict[str, float]:
        """The model's loss on held-out sequences, as it is and with the rebuilt activations in place of its own."""
        if not self.predicts:
            return {}

        def splice(out: Tensor) -> Tensor:
            rebuilt = rebuild(out[:, 1:].flatten(0, 1).float().cpu().numpy())
            return torch.cat([out[:, :1], torch.tensor(rebuilt).to(out).view_as(out[:, 1:])], 1)

        def loss(change: Callable[[Tensor], Tensor]) -> float:
            passes = ((self.run(ids[None], change).logits[0, :-1].float().cpu(), torch.tensor(ids[1:])) for ids in held)
            return float(np.mean([cross_entropy(*own).item() for own in passes]))

        rows = (self.dataset.test or self.dataset.val).places
        held = self.ids[np.unique(rows // (self.ids.shape[1] - 1))[:SPLICED]]
        return {"language_model/loss": loss(lambda out: out), "language_model/spliced_loss": loss(splice)}
