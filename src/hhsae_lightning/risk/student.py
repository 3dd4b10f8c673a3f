"""Fit the risk score: a teacher labels mixed rows, the score learns its logits, and validation rows calibrate it."""

from dataclasses import replace

import numpy as np
from scipy import special
from threadpoolctl import threadpool_limits

from hhsae_lightning.data.rows import Rows
from hhsae_lightning.evaluation.classifiers import as_sampled, log_loss
from hhsae_lightning.fitted import Fitted
from hhsae_lightning.risk.calibration import calibrate, levelled
from hhsae_lightning.risk.distil import Course, distil
from hhsae_lightning.risk.lessons import choose_ramps, draw_chances, mixed_rows
from hhsae_lightning.risk.network import busiest_atoms, fit_head
from hhsae_lightning.risk.score import RiskScore
from hhsae_lightning.risk.settings import RiskSettings
from hhsae_lightning.risk.teacher import Teacher, base_logit, count_votes, fit_teacher

LESSON_FLOATS = 60_000_000
CLEAR_GAIN = 4.0  # in log likelihood; chance gives that much a few times in a thousand
NOISY, CLEAR = 0.35, 0.65  # the teacher's clarity at which the labels start to count, and at which they count fully


def starting_atoms(fitted: Fitted, x: np.ndarray, settings: RiskSettings, random: np.random.Generator) -> np.ndarray:
    """(n_atoms, n_features): the network's busiest atoms, and random ones where it has too few."""
    start = random.normal(size=(settings.n_atoms, x.shape[1]))
    if settings.network:
        busiest = busiest_atoms(fitted, x, settings.n_atoms)
        start[: len(busiest)] = busiest
    return 0.5 * start / np.linalg.norm(start, axis=1, keepdims=True).clip(1e-12)


def plan_course(teacher: Teacher, train: Rows, owners: np.ndarray, count: int, random: np.random.Generator) -> Course:
    lessons = mixed_rows(train, owners, count, random)
    trust = float(np.clip((teacher.clarity - NOISY) / (CLEAR - NOISY), 0, 1))
    chances, base = draw_chances(train), base_logit(train)
    rows = random.choice(len(chances), count // 2 if trust else 0, p=chances)
    oversampling = float(special.logit(chances @ train.y)) - base
    return Course(owners, lessons, teacher(lessons), base / 2, train.x[rows], train.y[rows], oversampling, trust)


def teach(fitted: Fitted, teacher: Teacher, train: Rows, settings: RiskSettings, seed: int) -> RiskScore:
    random, (rows, width) = np.random.default_rng(seed), train.x.shape
    count = min(settings.lessons, 100 * rows, max(3 * rows, 60_000), LESSON_FLOATS // (width + settings.knots))
    course = plan_course(teacher, train, fitted.preprocessor.owners, count, random)
    ramps = choose_ramps(teacher.splits(), train.x, settings.knots)
    start = starting_atoms(fitted, train.x, settings, random)
    with threadpool_limits(1):  # more only slow down products this small
        return distil(course, ramps, start, settings, seed)


def joined(score: RiskScore, head: RiskScore, val: Rows) -> RiskScore:
    """`score` with the atoms of `head` added, if that clearly lowers the loss on `val`."""
    held, base = replace(val, x=np.c_[score.logit(val.x), head.logit(val.x)]), base_logit(val)

    def best_mix(rows: Rows, usual_votes: list[float]) -> tuple[np.ndarray, float, float]:
        votes, intercept = count_votes(rows, base, np.array(usual_votes))
        return votes, intercept, log_loss(rows, rows.x @ votes + intercept) * rows.weights.sum()

    (own, other), intercept, loss = best_mix(held, [0.5, 0.5])
    if best_mix(replace(held, x=held.x[:, :1]), [1.0])[2] - loss < CLEAR_GAIN:
        return score
    encoder = np.r_[score.encoder, np.pad(head.encoder, ((0, 0), (0, len(score.ramps.features))))]
    bias, heads = np.r_[score.bias, head.bias], np.r_[own * score.head, other * head.head]
    baseline = own * score.baseline + other * head.baseline + intercept
    return RiskScore(baseline, own * score.context, encoder, bias, heads, np.array([len(heads)]), score.ramps)


def fit_student(
    fitted: Fitted,
    teacher: Teacher,
    train: Rows,
    val: Rows,
    settings: RiskSettings,
    seed: int,
    untaught: Rows | None = None,
) -> RiskScore:
    """`untaught` stands for the same rows as `val`, with more of the rows that are not cases."""
    sampled, guide, shift = as_sampled(train, val)
    score = teach(fitted, teacher, sampled, settings, seed)
    if settings.network and settings.k_atoms is None and guide.rare_count:
        score = joined(score, fit_head(fitted, sampled, guide, settings.n_atoms), guide)
    # As sampled: at its full weight, one risky row of a thinned background would sway the slope.
    score = calibrate(score, guide) if len(guide.y) else score
    score = replace(score, baseline=score.baseline + shift)
    return levelled(score, untaught or val) if shift and val.rare_count else score


def fit_score(
    fitted: Fitted,
    train: Rows,
    val: Rows | None,
    settings: RiskSettings,
    seed: int,
    groups: np.ndarray | None = None,
) -> RiskScore:
    """From arrays. `train` needs both classes, and `val` may be empty. `groups` (rows,) are those of `train`."""
    val = val or train.select(np.arange(0))
    return fit_student(fitted, fit_teacher(train, val, groups, seed), train, val, settings, seed)
