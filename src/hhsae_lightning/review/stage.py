"""Apply an analyst's edits and answers to a model's kinds, and measure what changed on labelled rows."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from hhsae_lightning.conditions.rules import able_to_read, canonical_sql, holds
from hhsae_lightning.data.dataset import Part
from hhsae_lightning.data.rows import Rows
from hhsae_lightning.discovery.confirm import Assignment, are_unseen, confirm, measured
from hhsae_lightning.discovery.description import Describer
from hhsae_lightning.discovery.kinds import Kinds
from hhsae_lightning.discovery.membership import NONE
from hhsae_lightning.discovery.method import cohort_rows
from hhsae_lightning.discovery.profiles import some
from hhsae_lightning.discovery.rule_search import RuleSearch
from hhsae_lightning.errors import UserError
from hhsae_lightning.evaluation.drift import Histograms, drift_warning, measure_drift
from hhsae_lightning.evaluation.metrics import VERDICT_CASES
from hhsae_lightning.model.tuned import TunedNetwork
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.reading.notices import DataWarning
from hhsae_lightning.review.answers import by_motif, redraw
from hhsae_lightning.review.edits import Edits

SAME_ROWS = 0.9  # a kind that keeps this Jaccard overlap through new motifs keeps its figures


def with_words(model: Model, edits: Edits) -> Model:
    """The model, able to look for every word that the added rules name."""
    preprocessor = able_to_read(edits.add.values(), model.preprocessor)
    if not (added := len(preprocessor.columns) - len(model.preprocessor.columns)):
        return model
    reference = replace(model.reference, columns=np.pad(model.reference.columns, ((0, added), (0, 0)), "edge"))
    return replace(model, preprocessor=preprocessor, reference=reference)


def edited_kinds(model: Model, edits: Edits) -> Kinds:
    """Raises for every bad edit that can be told without rows."""
    if model.kinds is None:
        raise UserError("This model has no kinds to review: it was trained without the discovery stage.")
    if edits.split:
        by_motif(model)
    preprocessor = with_words(model, edits).preprocessor
    rules = {name: canonical_sql(rule, preprocessor) for name, rule in edits.add.items()}
    return replace(edits, add=rules).apply(model.kinds)


def unfit_to_measure(rows: Rows) -> str | None:
    """Why figures from these rows would mislead, if they would."""
    if rows.rare_count < VERDICT_CASES:
        cases = rows.cases.sum()
        others = len(rows) - cases
        return f"It needs {VERDICT_CASES} cases and as many other rows, and there are {cases:,} and {others:,}."
    return None


def check_added(kinds: Kinds, added: set[int], rows: Rows, member: np.ndarray, model: Model) -> None:
    for kind in map(kinds.numbered, sorted(added)):
        if kind.number not in member:
            is_hidden = holds(kind.added_rules[0], model.preprocessor, rows.cells).any()
            cause = "matches only rows that a later added rule takes" if is_hidden else "matches no row"
            raise UserError(f"Cannot add {kind.name!r}: its rule {kind.rule} {cause}.")


def histograms_on(model: Model, rows: Rows) -> Histograms:
    return model.histograms(rows.cells[some(np.ones(len(rows), bool))])


def review(model: Model, edits: Edits, part: Part, seed: int = 0, names: pd.Series | None = None) -> Model:
    """A new model. Kinds whose rows changed are measured on `part`, and so are any that have no figures or rule yet.

    `names` are an analyst's answers, under the places in the source of the cases that they are about.
    """
    kinds, model = edited_kinds(model, edits), with_words(model, edits)
    assert model.kinds is not None
    part = part.read_by(model.preprocessor)
    rows = cohort_rows(part, kinds.cohort)
    before, member = (own.assign(model.network, model.preprocessor, rows.cells, rows.x) for own in (model.kinds, kinds))
    check_added(kinds, set(kinds.numbers) - set(model.kinds.numbers), rows, member, model)
    moved = {*before[before != member], *member[before != member], *(merging[0] for merging in edits.merge)}
    is_redrawn = bool(edits.split) or names is not None
    is_partial = model.partial_labels and 2 * part.weights.sum() < (part.table.source.rows or 0)
    if trouble := "Most have no label. Name the kinds by task=search." if is_partial else unfit_to_measure(rows):
        if is_redrawn or any(kind.number in moved or not kind.is_measured for kind in kinds):
            raise UserError(f"A review measures the kinds that change on the rows given. {trouble}")
        warnings.warn(DataWarning(f"The model's figures are left as they were. {trouble}"), stacklevel=2)
        model = replace(model, kinds=kinds)
        return replace(model, sampler=model.sampler and model.sampler.reviewed(model, part, [], seed))
    drift = measure_drift(model.preprocessor, model.reference, histograms_on(model, rows))
    if (moved or is_redrawn) and (warning := drift_warning(drift)):
        warnings.warn(DataWarning(f"The new figures come from these rows. {warning}"), stacklevel=2)

    if is_redrawn:
        names = pd.Series(dtype=object) if names is None else names
        places = pd.Index(part.places).get_indexer(names.index)
        if (astray := (places < 0) | ~rows.cases[places]).any():
            raise UserError(
                f"{astray.sum()} of the answers, such as {names[astray].iloc[0]!r}, are for rows that are not cases."
            )
        model = redraw(replace(model, kinds=kinds), rows, edits.split, names.set_axis(places), seed)
        # Some atoms are new, so all are counted again.
        model = replace(model, reference=replace(model.reference, atoms=histograms_on(model, rows).atoms))
        kinds = model.kinds or kinds
        kinds = replace(
            kinds,
            listed=[k.named(edits.rename[k.number]) if k.number in edits.rename and not k.name else k for k in kinds],
        )
        edited, member = member, model.assign(rows.cells, rows.x)
        for number in kinds.numbers:
            was, now = edited == number, member == number
            moved |= (
                {number}
                if (was & now).sum() < SAME_ROWS * (was | now).sum() or not kinds.numbered(number).rule
                else set()
            )
        empty = {kind.number: NONE for kind in kinds if kind.number not in member and not kind.added_rules}
        listed = [kind for kind in kinds if kind.number not in empty]
        kinds = replace(kinds, listed=listed, membership=kinds.membership.renumbered(empty))
        moved.add(NONE)

    network, preprocessor = model.network, model.preprocessor
    logits = network.logit(rows.x) if isinstance(network, TunedNetwork) else None
    describer = Describer(
        preprocessor, network, rows, RuleSearch.of(preprocessor, rows, member != NONE, seed, logits), model.history
    )
    listed = [describer.describe_again(k, member == k.number, is_redrawn or k.number in moved) for k in kinds]
    assignment = Assignment.of(network, replace(kinds, listed=listed), part)
    held_out = are_unseen(preprocessor.as_trained(rows.cells[rows.cases]), kinds.sketch)
    again = measured(listed, confirm(assignment).assign(held_out=held_out, rule_held_out=held_out), assignment, part)
    listed = [new if k.number in moved or not k.is_measured else k for k, new in zip(listed, again, strict=True)]
    kinds = replace(kinds, listed=describer.listed(listed, member))
    model = replace(model, kinds=kinds)
    changed = [number for number in kinds.numbers if number in moved]
    sampler = model.sampler and model.sampler.reviewed(model, part, changed, seed)
    counted = replace(model.figures, cases=int(assignment.cases.sum()), unexplained=assignment.unexplained)
    return replace(model, sampler=sampler, figures=counted if moved else model.figures)
