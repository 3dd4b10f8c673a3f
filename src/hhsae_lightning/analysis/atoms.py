"""What each atom means and how the dictionary is used, and each kind's most typical cases."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from hhsae_lightning.analysis.kinds import MOST_ROWS, row_lines, texts_of
from hhsae_lightning.data.dataset import Dataset, Part
from hhsae_lightning.data.people import FEWEST_PEOPLE
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.data.words import cell_words, describe, join_words, leading_features, phrase
from hhsae_lightning.discovery.kinds import Kinds
from hhsae_lightning.discovery.naming import names_in_words, strong_rows
from hhsae_lightning.discovery.profiles import atom_parts
from hhsae_lightning.evaluation.concepts import concept_f1
from hhsae_lightning.model.autoencoder import unit
from hhsae_lightning.model.metrics import DENSE
from hhsae_lightning.model.tuned import AnyNetwork
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.reading.cells import as_levels
from hhsae_lightning.text.columns import TextColumn, VectorColumn, WordColumn

NAME_FEATURES = 4
MOSTLY = 0.8  # of an atom's strong rows meet each phrase of its name
STRONGEST, TYPICAL = 3, 5  # rows that are shown of an atom, and of a kind


@dataclass(frozen=True)
class Atoms:
    table: pd.DataFrame  # atom, name, share, lift
    rows: pd.DataFrame  # atom, activation, id, label, module, risk, reasons, features
    metrics: dict[str, float]


def kept_variance(part: Part) -> float:
    """The share of the rows' variance that is left once their vectors are cut to their main axes."""
    vectors = [column for column in part.preprocessor.columns if isinstance(column, VectorColumn)]
    lost = sum(column.cut_off(part.table.features[column.name].iloc[part.rows]) @ part.weights for column in vectors)
    kept = part.weights @ np.square(part.x - np.average(part.x, 0, part.weights)).sum(1) if lost else 1.0
    return float(kept / (kept + lost))


def dictionary_figures(network: AnyNetwork, part: Part, atoms: sparse.csr_matrix) -> dict[str, float]:
    """How well the context and the `atoms` (rows, n_atoms) rebuild the rows, and how the atoms are used."""
    x, weights = part.x, part.weights / part.weights.sum()
    error = weights @ np.square(network.autoencoder.residual(x) - atoms @ network.atom_decoder).sum(1)
    variance, shares = weights @ np.square(x - weights @ x).sum(1), weights @ (atoms > 0)
    return {
        "explained_variance": float(1 - error / max(variance, 1e-12)) * kept_variance(part),
        "l0": float(shares.sum()),
        "dead": float(np.mean(shares == 0)),
        "dense": float(np.mean(shares > DENSE)),
    }


def naming_features(preprocessor: Preprocessor, shift: np.ndarray) -> list[int]:
    """The leading features, without a term that shares a word with a stronger one."""
    chosen, said = [], set[str]()
    for feature in leading_features(preprocessor, shift, 3 * NAME_FEATURES):
        column = preprocessor.columns[preprocessor.owners[feature]]
        words = column.pattern.strip("%").split() if isinstance(column, WordColumn) else []
        if not any(word.startswith(other) or other.startswith(word) for word in words for other in said):
            chosen.append(feature)
            said.update(word for word in words if len(word) > 2)
    return chosen


def name_of(preprocessor: Preprocessor, features: list[int], shift: np.ndarray, shares: np.ndarray) -> str:
    """Such as `amount high, note has "stolen"`, or where no phrase holds for most rows, `mixed: "lost" in 30%`.

    `shares` (n_features,) are those of the atom's strong rows that lie on the side of its `shift`.
    """
    if sure := [feature for feature in features if shares[feature] >= MOSTLY]:
        return ", ".join(phrase(preprocessor, feature, shift[feature]) for feature in sure[:NAME_FEATURES])
    parts = []
    for feature in features[:NAME_FEATURES]:
        column = preprocessor.columns[preprocessor.owners[feature]]
        said = column.word if isinstance(column, WordColumn) else phrase(preprocessor, feature, shift[feature])
        parts.append(f"{said} in {shares[feature]:.0%}")
    return f"mixed: {', '.join(parts)}" if parts else ""


def atom_shifts(preprocessor: Preprocessor, x: np.ndarray, strong: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray]:
    """How each atom's `strong` rows (n_atoms, rows) differ from all rows, and the share of them that lie that way.

    Both are (n_atoms, n_features). The rows name an atom, and not its weights, so that an atom on a text's meaning is
    told in that text's words.
    """
    counts = strong.getnnz(1)[:, None]
    shifts = (strong @ x / counts.clip(1) - x.mean(0)) * (counts >= FEWEST_PEOPLE)
    middle = np.where([feature.is_share for feature in preprocessor.features], x.mean(0), np.median(x, axis=0))
    shares = np.where(shifts > 0, strong @ (x > middle), strong @ (x < middle)) / counts.clip(1)
    words = np.array([isinstance(column, WordColumn) for column in preprocessor.columns])[preprocessor.owners]
    # A rare word says more than a common one, and a word that is absent says little.
    shifts[:, words] = shifts[:, words].clip(0) / np.sqrt(x[:, words].std(0) + 0.05)
    return shifts, shares


def shown_rows(model: Model, part: Part, features: list[list[int]]) -> pd.DataFrame:
    """The `row_lines`, with each row's values of the plain columns among its `features`, and the start of its texts."""
    preprocessor = part.preprocessor
    places = np.full((len(part), max(map(len, features), default=0)), -1)
    for line, own in zip(places, features, strict=True):
        plain = [place for place in preprocessor.owners[own] if not isinstance(preprocessor.columns[place], TextColumn)]
        line[: len(plain)] = plain
    words = join_words(np.column_stack([cell_words(preprocessor, part.cells, places), *texts_of(part)]))
    lines = row_lines(model, part).drop(columns=["text", "why_no_kind"], errors="ignore")
    return lines.assign(features=words).reset_index(drop=True)


def describe_atoms(model: Model, data: Dataset, seed: int) -> Atoms:
    """Names and rows come from training rows. Shares, lifts and metrics come from held-out rows, if there are any."""
    preprocessor, network = data.preprocessor, model.network
    train, held = data.train.sample(MOST_ROWS, seed), (data.test or data.val or data.train).keep_cases(MOST_ROWS, seed)
    active, atoms = (codes := network.atom_codes(train.x)).tocoo(), network.atom_codes(held.x)
    lines = pd.DataFrame({"atom": active.col, "activation": active.data, "row": active.row})
    by_atom = lines.sort_values(["atom", "activation"], ascending=[True, False]).groupby("atom")
    shifts, shares = atom_shifts(preprocessor, train.x, strong := strong_rows(codes))
    leading = [[] if preprocessor.uncut else naming_features(preprocessor, shift) for shift in shifts]
    fired, cases = held.weights @ (atoms > 0), (held.weights * held.y) @ (atoms > 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        lift = cases / fired / np.average(held.y, weights=held.weights)
    in_words = names_in_words(train, strong) or [""] * len(leading)
    names = [
        in_words[at] or name_of(preprocessor, own, shifts[at], shares[at]) or f"atom {at}"
        for at, own in enumerate(leading)
    ]
    table = pd.DataFrame({"atom": range(len(names)), "name": names, "share": fired / held.weights.sum(), "lift": lift})

    lines = by_atom.head(STRONGEST if data.table.is_labelled else 2 * STRONGEST).reset_index(drop=True)
    rows, features = train.select(lines.pop("row").to_numpy()), [leading[at][:NAME_FEATURES] for at in lines["atom"]]
    lines = lines.join(shown_rows(model, rows, features))

    untuned = network.autoencoder
    figures = {
        "autoencoder": dictionary_figures(untuned, held, untuned.atom_codes(held.x)),
        "atoms": dictionary_figures(network, held, atoms),
    }
    metrics = {f"{part}/{name}": value for part, own in figures.items() for name, value in own.items()}
    return Atoms(table if data.table.is_labelled else table.drop(columns="lift"), lines, metrics)


def describe_motifs(model: Model, data: Dataset, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """For a model with no label: each motif's module, name and share of rows; and its atoms, with their weights."""
    part, network = data.train.sample(MOST_ROWS, seed), model.network
    codes, home = network.motif_codes(part.x), {m: kind.number for kind in model.kinds or () for m in kind.motifs}
    strong, live = strong_rows(codes), np.flatnonzero(codes.getnnz(0)).tolist()
    shifts = strong @ part.x / strong.getnnz(1).clip(1)[:, None] - part.x.mean(0)
    by_columns = ["" if part.preprocessor.uncut else describe(part.preprocessor, shift) for shift in shifts]
    names = names_in_words(part, strong) or by_columns
    lines = [(home.get(motif), motif, names[motif], codes[:, motif].nnz / len(part)) for motif in live]
    parts = atom_parts(network, part.x, live)
    links = pd.DataFrame(parts / parts.sum(1, keepdims=True).clip(1e-30), pd.Index(live, name="motif"))
    links = links.rename_axis(columns="atom").stack().rename("weight").reset_index().query("weight > 0.01")
    motifs = pd.DataFrame(lines, columns=["module", "motif", "name", "share"]).astype({"module": "Int64"})
    return motifs, links.sort_values(["motif", "weight"], ascending=[True, False])


def concept_figures(model: Model, data: Dataset, column: str) -> dict[str, float]:
    """For each tier, the held-out F1 of its best unit for each value of a hidden `column`, as a mean."""
    truth, parts = as_levels(data.table.hidden_column(column, "subtypes.truth"))[0], (data.train, data.test or data.val)
    codes, kinds = [model.network.encode(part.x) for part in parts], model.kinds or Kinds()
    members = np.array([np.bincount(kind.motifs, minlength=codes[0].motifs.shape[1]) for kind in kinds]).T
    tiers = {"atoms": [own.atoms for own in codes], "motifs": [own.motifs for own in codes]}
    tiers |= {"modules": [own.motifs @ members for own in codes]} if len(kinds) else {}
    truths = [truth[part.rows] for part in parts]
    return {f"concepts/{tier}": concept_f1(*units, *truths) for tier, units in tiers.items() if units[0].shape[1]}


def typical_cases(model: Model, data: Dataset, seed: int) -> pd.DataFrame:
    """For each kind, the training cases that are nearest in direction to its mean. Equal ones are shown once."""
    kinds = model.kinds or Kinds()
    part = data.train if kinds.cohort else data.train.select(data.train.y == 1)
    part, lines = part.sample(MOST_ROWS, seed), [pd.DataFrame(columns=["module", "id", "features"])]
    member = model.assign(part.cells, part.x)
    for kind in kinds:
        if len(rows := np.flatnonzero(member == kind.number)):
            directions = unit(part.x[rows])
            rows = rows[np.argsort(-directions @ directions.mean(0), kind="stable")[: 4 * TYPICAL]]
            shown = shown_rows(model, part.select(rows), [kind.marks] * len(rows))
            lines.append(shown[~shown["features"].duplicated() | shown["features"].isna()].head(TYPICAL))
    return pd.concat(lines[1:] or lines, ignore_index=True)
