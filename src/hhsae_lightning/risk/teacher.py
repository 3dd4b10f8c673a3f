"""The committee that the network learns its risk from: a smooth booster, a sharp one and logistic regression."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize, special

from hhsae_lightning.data.rows import Rows
from hhsae_lightning.data.splits import folds_of
from hhsae_lightning.evaluation.classifiers import (
    Scorer,
    as_sampled,
    booster_threads,
    fit_booster,
    linear_weights,
    log_loss,
)
from hhsae_lightning.progress import progress
from hhsae_lightning.risk.bagging import BaggedTrees

VALIDATION_CASES = 50  # with fewer in the validation rows, early stopping and the choice of a penalty are noise
CLEAR_GAIN = 4.0  # in log likelihood; chance gives that much a few times in a thousand
SMOOTH: dict[str, Any] = {
    "learning_rate": 0.1, "num_leaves": 8, "extra_trees": True, "feature_fraction": 0.3, "bagging_fraction": 0.7,
    "bagging_freq": 1, "lambda_l2": 10.0, "max_bin": 63, "min_data_in_leaf": 10,
}  # fmt: skip
SHARP: dict[str, Any] = {"learning_rate": 0.15, "num_leaves": 12, "lambda_l2": 1.0, "min_data_in_leaf": 5}
FOLD_OTHERS, OTHERS_PER_CASE = 6000, 6  # a fold is fitted on a sample of the other rows: the larger of these
USUAL_VOTES = np.array([0.5, 0.25, 0.25])  # of the smooth booster, the sharp one and the linear model
FEW_CASES, BAGGED_VOTE = 60, 0.8  # with fewer cases the bagged trees join them, and take this share
PRIOR = 3.0  # how firmly the votes are held there; a few dozen cases outweigh it


def splits_of(node: dict[str, Any]) -> Iterator[tuple[int, float, float]]:
    if "leaf_value" not in node:
        yield node["split_feature"], node["threshold"], node["split_gain"]
        yield from splits_of(node["left_child"])
        yield from splits_of(node["right_child"])


@dataclass(frozen=True)
class Trees:
    booster: Any  # LightGBM's

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.booster.predict(x, raw_score=True, num_threads=booster_threads()) if len(x) else np.zeros(0)

    def splits(self) -> np.ndarray:
        """Feature, threshold and gain (n_splits, 3)."""
        roots = (tree["tree_structure"] for tree in self.booster.dump_model()["tree_info"])
        return np.array([split for root in roots for split in splits_of(root)]).reshape(-1, 3)


TREES = (Trees, BaggedTrees)


@dataclass(frozen=True)
class Teacher:
    """Its logits are those of the rows as they were sampled. Adding `shift` gives those of the whole table."""

    members: list[Scorer]
    votes: np.ndarray  # (n_members,), all positive
    intercept: float
    pseudo_r2: float  # the share of the labels' entropy that it explains on held-out rows
    shift: float
    is_validated: bool  # by validation rows, in early stopping and in the choice of a penalty

    def __call__(self, x: np.ndarray) -> np.ndarray:
        logits = (vote * member(x) for vote, member in zip(self.votes, self.members, strict=True))
        return sum(logits, np.full(len(x), self.intercept))

    def baselines(self) -> dict[str, Scorer]:
        """Members that were validated are the usual plain baselines as well. The keys are those of CLASSIFIERS."""
        if not self.is_validated:
            return {}
        _, boosted, linear, *_ = self.members
        return {"lightgbm": lambda x: boosted(x) + self.shift, "linear": lambda x: linear(x) + self.shift}

    def splits(self) -> np.ndarray:
        """Feature, threshold and gain (n_splits, 3) of all the trees, with each gain weighted by its member's vote."""
        voters = zip(self.votes, self.members, strict=True)
        return np.concatenate([member.splits() * [1, 1, vote] for vote, member in voters if isinstance(member, TREES)])


def fit_signed_linear(train: Rows, val: Rows | None, signs: np.ndarray | None) -> Scorer:
    """Logistic regression, which is fitted again without any feature whose slope goes against its sign."""
    slopes, intercept = linear_weights(train, val, c=0.03)
    while signs is not None and (wrong := slopes * signs < 0).any():
        train, val = replace(train, x=train.x * ~wrong), val and replace(val, x=val.x * ~wrong)
        slopes, intercept = linear_weights(train, val, c=0.03)
    return lambda x: np.asarray(x @ slopes + intercept, np.float64)


def fit_members(train: Rows, val: Rows | None, seed: int, signs: np.ndarray | None = None) -> list[Scorer]:
    """With `val`, the sharp booster is also the plain baseline. `signs` are those of `feature_signs`."""
    boost = partial(fit_booster, train, val, seed)
    if signs is not None and signs.any():
        boost = partial(boost, monotone_constraints=signs.tolist(), monotone_constraints_method="intermediate")
    if val is None:
        rounds = int(np.clip(4 * train.rare_count**0.5, 15, 100))
        boosters = [boost(rounds, **SMOOTH), boost(60, **SHARP)]
    else:
        boosters = [boost(400, **SMOOTH), boost()]
    return [*map(Trees, boosters), fit_signed_linear(train, val, signs)]


def logits_of(members: list[Scorer], x: np.ndarray) -> np.ndarray:
    return np.stack([member(x) for member in members], axis=1)


def out_of_fold(train: Rows, seed: int, signs: np.ndarray | None = None) -> np.ndarray:
    """Each member's logits (rows, n_members), from a fit without the row's group; the base rate if none can be made."""
    folds = folds_of(train.y, train.groups, seed)
    logits = np.full((len(folds), len(USUAL_VOTES)), base_logit(train))
    for fold in progress("Folds", np.unique(folds)):
        held = folds == fold
        if (rest := train.select(~held)).rare_count:
            share = min(max(FOLD_OTHERS, OTHERS_PER_CASE * rest.cases.sum()) / (~rest.cases).sum(), 1)
            rest = rest.select(rest.cases | (np.random.default_rng(seed).random(len(rest)) < share))
            logits[held] = logits_of(fit_members(rest, None, seed, signs), train.x[held]) + np.log(share)
    return logits


def base_logit(rows: Rows) -> float:
    return float(special.logit(np.average(rows.y, weights=rows.weights)))


def count_votes(held: Rows, base: float, usual_votes: np.ndarray = USUAL_VOTES) -> tuple[np.ndarray, float]:
    """The votes and intercept with the least loss, where `held.x` holds the members' logits (rows, n_members)."""
    design, usual = np.c_[held.x - base, np.ones(len(held.y))], np.r_[usual_votes, 0]

    def cost(params: np.ndarray) -> tuple[float, np.ndarray]:
        logit, moved = base + design @ params, params - usual
        loss = log_loss(held, logit) * held.weights.sum() + PRIOR * moved @ moved / 2
        return loss, (held.weights * (special.expit(logit) - held.y)) @ design + PRIOR * moved

    # No vote falls to nothing, so that rows are still ranked where the signal is too faint to be proved.
    bounds = [*((0.05 * vote, None) for vote in usual_votes), (None, None)]
    params = optimize.minimize(cost, usual, jac=True, bounds=bounds).x
    return params[:-1], base * (1 - params[:-1].sum()) + params[-1]


def fit_teacher(train: Rows, val: Rows, seed: int, signs: np.ndarray | None = None) -> Teacher:
    """The votes are counted on `val`, and also on folds of `train` if `val` has few cases."""
    train, val, shift = as_sampled(train, val)
    is_validated = val.rare_count >= VALIDATION_CASES
    members = fit_members(train, val if is_validated else None, seed, signs)
    held = replace(val, x=logits_of(members, val.x))
    if not is_validated:
        logits = np.r_[held.x, out_of_fold(train, seed, signs)]
        held = Rows(logits, np.r_[val.y, train.y], np.r_[val.weights, train.weights])
    usual = USUAL_VOTES
    if train.cases.sum() < FEW_CASES:  # a 0 then often means only "never noticed"
        members.append(bagged := BaggedTrees.fit(train, np.zeros(len(train), bool), seed, signs))
        own = bagged(val.x) if is_validated else np.r_[bagged(val.x), bagged.out_of_bag]
        held, usual = replace(held, x=np.c_[held.x, own]), np.r_[(1 - BAGGED_VOTE) * usual, BAGGED_VOTE]
    votes, intercept = count_votes(held, base_logit(train), usual)
    pseudo_r2 = 1 - log_loss(held, held.x @ votes + intercept) / log_loss(held, np.array(base_logit(held)))
    return Teacher(members, votes, intercept, pseudo_r2, shift, is_validated)


def fit_on_partial_labels(train: Rows, is_unknown: np.ndarray, seed: int, signs: np.ndarray | None) -> Teacher:
    """No label can validate a vote, so the bagged trees teach alone. Their logits only rank the rows."""
    bagged = BaggedTrees.fit(train, ~is_unknown & ~train.cases, seed, signs)
    return Teacher([bagged], np.ones(1), 0.0, pseudo_r2=0.0, shift=0.0, is_validated=False)


def out_of_fold_logits(train: Rows, seed: int) -> np.ndarray:
    """A logit for each training row (rows,), from a committee that has not seen it, on the scale of the risk score."""
    train, _, shift = as_sampled(train, None)
    logits = out_of_fold(train, seed)
    votes, intercept = count_votes(replace(train, x=logits), base_logit(train))
    return logits @ votes + intercept + shift


def with_member(teacher: Teacher, member: Scorer, val: Rows) -> tuple[Teacher, float]:
    """The teacher with one more `member`, if that clearly lowers the loss on `val`; and its share of the votes."""
    base, both = base_logit(val), replace(val, x=logits_of([teacher, member], val.x))

    def best_votes(held: Rows, usual_votes: list[float]) -> tuple[np.ndarray, float, float]:
        votes, intercept = count_votes(held, base, np.array(usual_votes))
        return votes, intercept, log_loss(held, held.x @ votes + intercept)

    (votes, intercept, loss), alone = best_votes(both, [0.5, 0.5]), best_votes(replace(both, x=both.x[:, :1]), [1.0])
    if (alone[2] - loss) * val.weights.sum() < CLEAR_GAIN:
        return teacher, 0.0
    pseudo_r2 = 1 - loss / log_loss(val, np.array(base))
    share = votes[1] / votes.sum()
    return Teacher([teacher, member], votes, intercept, pseudo_r2, teacher.shift, is_validated=False), share
