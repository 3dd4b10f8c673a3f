"""Fit the score's weights to a teacher's logits, and on clear tables to the labels as well.

The model is small, so autograd's own work would be most of a step. The gradients are written out instead.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from hhsae_lightning.risk.score import Ramps, RiskScore, activate
from hhsae_lightning.risk.settings import RiskSettings

LESSON_BATCH = 256
LABEL_BATCH = 64
TEMPERATURE = 3.0  # between matching risks, which ignores the order of safe rows, and matching logits, which chases it
WEAK_COLUMNS = 0.02  # the share of an atom's power that it gives up, weakest columns first
WEAK_ATOM = 0.05  # of the strongest
MOMENTUM, MEMORY = 0.9, 0.99  # Adam's betas


class Weights(NamedTuple):
    """Unit 0 is the context term, and the others are atoms."""

    units: np.ndarray  # (1 + n_atoms, n_inputs)
    bias: np.ndarray  # (1 + n_atoms, 1)
    head: np.ndarray  # (n_atoms,)


@dataclass(frozen=True)
class Course:
    """Rows in random order, so that any slice is a fair batch."""

    owners: np.ndarray  # (n_features,): each feature's column
    lessons: np.ndarray  # (lessons, n_features)
    logits: np.ndarray  # (lessons,), the teacher's
    focus: float  # the logit near which agreement counts most
    real: np.ndarray  # (rows, n_features): training rows, with the rarer class drawn more often
    labels: np.ndarray  # (rows,)
    oversampling: float  # what those draws add to the logit
    trust: float  # the weight of the labels' loss; 0 on a noisy table, where they would be overfitted


def forward(weights: Weights, inputs: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """`inputs` (rows, n_inputs) -> logits (rows,) and atoms (n_atoms, rows)."""
    drive = weights.units @ inputs.T + weights.bias
    atoms = activate(drive[1:], k)
    return drive[0] + weights.head @ atoms, atoms


def backward(weights: Weights, inputs: np.ndarray, atoms: np.ndarray, pull: np.ndarray) -> Weights:
    """The gradients, where `pull` (rows,) is that of the logits."""
    through = np.empty((1 + len(atoms), len(pull)), pull.dtype)
    through[0] = pull
    np.multiply(atoms > 0, weights.head[:, None] * pull, out=through[1:])
    return Weights(through @ inputs, through.sum(1, keepdims=True), atoms @ pull)


class Adam:
    def __init__(self, weights: Weights) -> None:
        self.weights, self.steps = weights, 0
        self.moments = [(np.zeros_like(weight), np.zeros_like(weight)) for weight in weights]

    def step(self, gradients: Weights, lr: float) -> None:
        self.steps += 1
        for weight, gradient, (mean, square) in zip(self.weights, gradients, self.moments, strict=True):
            mean += (1 - MOMENTUM) * (gradient - mean)
            square += (1 - MEMORY) * (gradient * gradient + 1e-12 - square)
            weight -= lr * (1 - MEMORY**self.steps) ** 0.5 / (1 - MOMENTUM**self.steps) * mean / np.sqrt(square)


def needed_inputs(weights: Weights, inputs: np.ndarray, owners: np.ndarray, k: int) -> np.ndarray:
    """Which inputs each unit keeps (1 + n_atoms, n_inputs). `owners` (n_inputs,) is each one's column.

    Weak atoms go, and so do an atom's weak columns. Strength is what a column adds to the logit of `inputs`.
    """
    atoms = forward(weights, inputs, k)[1]
    columns, owners = np.unique(owners, return_inverse=True)
    power = np.empty((len(atoms), len(columns)))
    for place in range(len(columns)):
        own = owners == place
        pushes = weights.units[1:, own] @ inputs[:, own].T
        power[:, place] = (pushes * pushes * (atoms > 0)).mean(1)
    order = np.argsort(power, axis=1)
    weaker = np.take_along_axis(np.take_along_axis(power, order, 1).cumsum(1), order.argsort(1), 1)
    strength = atoms.std(1) * np.abs(weights.head)
    kept = (weaker > WEAK_COLUMNS * power.sum(1, keepdims=True)) & (strength > WEAK_ATOM * strength.max())[:, None]
    return np.r_[np.ones((1, len(owners)), bool), kept[:, owners]]


def inputs_of(ramps: Ramps, x: np.ndarray) -> np.ndarray:
    """(rows, n_features) -> (rows, n_inputs), float32."""
    inputs = np.empty((len(x), x.shape[1] + len(ramps.features)), np.float32)
    for start in range(0, len(x), 512):
        inputs[start : start + 512] = ramps.inputs(x[start : start + 512], np.float32).T
    return inputs


def distil(course: Course, ramps: Ramps, start: np.ndarray, settings: RiskSettings, seed: int) -> RiskScore:
    """`start` (n_atoms, n_features) holds the atoms' first encoders."""
    lessons, real = inputs_of(ramps, course.lessons), inputs_of(ramps, course.real)
    centre = lessons.mean(0, dtype=float).astype(np.float32)
    lessons -= centre
    real -= centre
    n_atoms, n_features = start.shape
    weights = Weights(
        *(np.zeros(shape, np.float32) for shape in ((1 + n_atoms, len(centre)), (1 + n_atoms, 1), n_atoms))
    )
    weights.units[1:, :n_features], weights.bias[0] = start, course.logits.mean()
    k, steps = settings.k_atoms or n_atoms, min(settings.steps, max(len(lessons) // 40, 300))
    care = (1 + course.trust) / 2  # the patterns of a noisy table are faint, so steps and penalty are halved there
    optimizer, random = Adam(weights), np.random.default_rng(seed)

    def softened(logits: np.ndarray) -> np.ndarray:
        return special.expit((logits - course.focus) / TEMPERATURE)

    def some(rows: np.ndarray, count: int) -> slice:
        first = random.integers(max(len(rows) - count, 0) + 1)
        return slice(first, first + count)

    targets, kept = softened(course.logits), np.ones_like(weights.units)
    for step in range(steps):
        if step == steps // 2 + 1:
            kept[:] = needed_inputs(weights, lessons[:2048], ramps.owners(course.owners), k)
        taught, shown = some(lessons, LESSON_BATCH), some(real, LABEL_BATCH)
        inputs = np.concatenate([lessons[taught], real[shown]])
        logits, atoms = forward(weights, inputs, k)
        of_lessons, of_real = np.split(logits, [len(targets[taught])])
        pulls = [
            (softened(of_lessons) - targets[taught]) * (8 * TEMPERATURE / LESSON_BATCH),
            (special.expit(of_real + course.oversampling) - course.labels[shown]) * (8 * course.trust / LABEL_BATCH),
        ]
        gradients = backward(weights, inputs, atoms, np.concatenate(pulls, dtype=np.float32))
        gradients.units[1:] += care * settings.l1 * np.sign(weights.units[1:])
        optimizer.step(gradients, 2 * care * settings.lr * min(1 - step / steps, 0.5))
        weights.units[:] *= kept
    return as_score(weights, lessons[:4096], centre, ramps, k)


def as_score(weights: Weights, inputs: np.ndarray, centre: np.ndarray, ramps: Ramps, k: int) -> RiskScore:
    """Undo the centring, and keep the atoms that move the logit of `inputs` (rows, n_inputs), strongest first."""
    terms = forward(weights, inputs, k)[1] * weights.head[:, None]
    kept = np.argsort(-terms.std(1), kind="stable")
    kept = kept[np.ptp(terms[kept], axis=1) > 1e-3]
    units = weights.units.astype(float)
    bias = weights.bias[:, 0] - units @ centre
    baseline = bias[:1] + np.delete(terms, kept, axis=0).mean(1).sum()
    head = weights.head[kept].astype(float)
    return RiskScore(baseline, units[0], units[1 + kept], bias[1 + kept], head, np.array([min(k, len(kept))]), ramps)
