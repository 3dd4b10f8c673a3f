"""Score rows with a fitted model."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from hhsae_lightning.data.words import TOP_FEATURES, join_words, top_places
from hhsae_lightning.discovery.evidence import deciding_motifs, likeness_to_kind, module_column
from hhsae_lightning.discovery.kinds import Kinds
from hhsae_lightning.discovery.membership import NONE, ByMotif
from hhsae_lightning.evaluation.drift import Histograms
from hhsae_lightning.evaluation.unusual import unusual_columns
from hhsae_lightning.model.tuned import Output, TunedNetwork
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.risk.reasons import Attribution, column_effects, reason_columns, reason_words


def unclashed(name: str, taken: pd.Index) -> str:
    """One of our output names, with underscores added if the user has a column called that."""
    return unclashed(f"{name}_", taken) if name in taken else name


class Answers(NamedTuple):
    """What a model's networks say of some rows."""

    member: np.ndarray  # (rows,): the number of each row's kind, or NONE
    evidence: np.ndarray  # (rows, n_columns): each column's part in that kind
    confidence: np.ndarray  # (rows,): the chance of that kind if the row is a case; NaN where it is not known
    atoms: sparse.csr_matrix  # (rows, n_atoms)
    logit: np.ndarray | None
    effects: np.ndarray | None  # (rows, n_columns): each column's part in the logit


def by_one_network(model: Model, kinds: Kinds, membership: ByMotif, cells: np.ndarray, x: np.ndarray) -> Answers:
    """Everything from one pass over each row."""
    network, preprocessor = model.network, model.preprocessor
    assert isinstance(network, TunedNetwork)
    attribution = Attribution(network, preprocessor)
    by_rule, start, batches = kinds.with_added_rules(np.full(len(x), NONE), preprocessor, cells), 0, []
    for out in network.batches(x):
        rows, start = slice(start, start + len(out.logit)), start + len(out.logit)
        logit, motifs = out.logit, out.motifs
        member = np.where(by_rule[rows] == NONE, membership.decide(logit, motifs), by_rule[rows])
        motif, evidence = (
            deciding_motifs(membership, motifs, member),
            likeness_to_kind(kinds, preprocessor, x[rows], member),
        )
        own = (member != NONE) & (motif != NONE)
        evidence[own] = attribution.parts(Output(*(part[own] for part in out)), network.motif_weights[motif[own]])
        chance = (special.softmax(motifs, axis=1) * (member[:, None] == membership.numbers)).sum(1)
        confidence = np.select([member == NONE, by_rule[rows] != NONE], [np.nan, 1], chance)
        batches.append((member, evidence, confidence, logit, attribution.effects(out), sparse.csr_matrix(out.atoms)))
    *arrays, atoms = zip(*batches, strict=True)
    member, evidence, confidence, logit, effects = map(np.concatenate, arrays)
    return Answers(member, evidence, confidence, sparse.vstack(atoms, format="csr"), logit, effects)


def answers_for(model: Model, cells: np.ndarray, x: np.ndarray) -> Answers:
    """The paper's modules, and those of older models, are decided apart from the risk."""
    kinds, risk = model.kinds or Kinds(), model.risk
    if isinstance(kinds.membership, ByMotif):
        answers = by_one_network(model, kinds, kinds.membership, cells, x)
        if model.gives_risk:
            return answers
    else:
        member, unknown = model.assign(cells, x), np.full(len(x), np.nan)
        evidence = likeness_to_kind(kinds, model.preprocessor, x, member)
        answers = Answers(member, evidence, unknown, model.network.atom_codes(x), None, None)
    if risk is None:
        return answers._replace(logit=None, effects=None)
    return answers._replace(logit=risk.logit(x), effects=column_effects(risk, model.preprocessor, x))


def score_cells(model: Model, cells: np.ndarray) -> tuple[pd.DataFrame, Histograms]:
    """A line per row: its module and evidence, its risk and reasons if there is a risk score, and how unusual it is."""
    preprocessor, kinds = model.preprocessor, model.kinds or Kinds()
    answers = answers_for(model, cells, x := preprocessor.expand(cells))
    has_kind, evidence = answers.member != NONE, np.full(len(x), None, dtype=object)
    places, _ = top_places(answers.evidence[has_kind], TOP_FEATURES)
    otherwise = "typical values" if isinstance(kinds.membership, ByMotif) else None
    evidence[has_kind] = join_words(reason_words(preprocessor, cells[has_kind], places, model.history), otherwise)
    columns = {
        "module": module_column(answers.member),
        "module_name": kinds.by_row(answers.member, np.array([*(kind.name for kind in kinds), None], dtype=object)),
        "evidence": evidence,
    }
    if answers.effects is not None:
        columns |= {"risk": special.expit(answers.logit), "logit": answers.logit}
        columns |= reason_columns(answers.effects, preprocessor, cells, model.history)
        columns |= {} if model.threshold is None else {"flagged": columns["risk"] >= model.threshold}
    columns["module_confidence"] = answers.confidence
    columns |= unusual_columns(model.unusual, preprocessor, cells, x)
    typed = {name: pd.array(c, dtype="string[pyarrow]") if c.dtype == object else c for name, c in columns.items()}
    return pd.DataFrame(typed), Histograms.of(preprocessor, cells, answers.atoms)
