"""Apply an analyst's edits to a model's kinds, and measure what changed on labelled rows."""

from dataclasses import replace

import numpy as np

from hhsae_lightning.conditions.rules import canonical_sql, holds
from hhsae_lightning.data.dataset import Part
from hhsae_lightning.data.rows import Rows
from hhsae_lightning.discovery.confirm import Assignment, confirm
from hhsae_lightning.discovery.description import Describer
from hhsae_lightning.discovery.kinds import NONE, Kinds
from hhsae_lightning.discovery.membership import ByMotif, BySorter
from hhsae_lightning.discovery.method import cohort_rows
from hhsae_lightning.discovery.review import Edits
from hhsae_lightning.discovery.rules import RuleSearch
from hhsae_lightning.discovery.sketch import are_unseen
from hhsae_lightning.errors import UserError
from hhsae_lightning.pipeline.model import Model


def edited_kinds(model: Model, edits: Edits) -> Kinds:
    """Raises for every bad edit that can be described without rows."""
    if model.kinds is None:
        raise UserError("This model has no kinds to review: it was trained without the discovery stage.")
    rules = {name: canonical_sql(rule, model.fitted.preprocessor) for name, rule in edits.add.items()}
    return replace(edits, add=rules).apply(model.kinds)


def check_rows(kinds: Kinds, added: list[int], rows: Rows, member: np.ndarray, model: Model) -> None:
    if rows.cases.all() or not rows.cases.any():
        raise UserError("A review measures the kinds on the rows given, so these need both cases and other rows.")
    for kind in map(kinds.numbered, added):
        if not (member == kind.number).any():
            is_hidden = holds(kind.added_rules[0], model.fitted.preprocessor, rows.cells).any()
            cause = "matches only rows that an earlier added rule takes" if is_hidden else "matches no row"
            raise UserError(f"Cannot add {kind.name!r}: its rule {kind.rule} {cause}.")


def review(model: Model, edits: Edits, part: Part, seed: int = 0) -> Model:
    """A new model. Kinds whose rows changed are measured on `part`, and so are any that have no figures or rule yet."""
    kinds, fitted = edited_kinds(model, edits), model.fitted
    assert model.kinds is not None
    rows = cohort_rows(part, kinds.cohort)
    before, member = (own.assign(fitted, rows.cells, rows.x) for own in (model.kinds, kinds))
    check_rows(kinds, sorted(set(kinds.numbers) - set(model.kinds.numbers)), rows, member, model)
    moved = {*before[before != member], *member[before != member], *(group[0] for group in edits.merge)}
    stale = [kind.number for kind in kinds if kind.number in moved or not kind.is_measured]

    logits = kinds.membership.network.logit(rows.x) if isinstance(kinds.membership, ByMotif | BySorter) else None
    describer = Describer(fitted, rows, RuleSearch.of(fitted.preprocessor, rows, member != NONE, seed, logits))
    described = [describer.describe_again(kind, member == kind.number, kind.number in moved) for kind in kinds]
    unseen = are_unseen(rows.cells[rows.cases], kinds.sketch)
    assignment = Assignment.of(fitted, replace(kinds, listed=described), part)
    figures = confirm(assignment).assign(held_out=unseen).to_dict("records")
    measured = [
        kind.measured(own) if kind.number in stale else kind for kind, own in zip(described, figures, strict=True)
    ]
    kinds = replace(kinds, listed=sorted(measured, key=lambda kind: -kind.share))

    changed = [number for number in kinds.numbers if number in moved]
    blueprint = model.blueprint and model.blueprint.reviewed(fitted, part, kinds, changed, seed)
    counts = {"cases": int(assignment.cases.sum()), "unexplained": assignment.unexplained} if moved else {}
    return replace(model, kinds=kinds, blueprint=blueprint, figures=replace(model.figures, **counts))
