"""Tune a copy of the encoders to a teacher's logits, then calibrate it on validation rows."""

from dataclasses import replace

import numpy as np
import torch
from scipy import optimize, special
from torch.nn import functional as F

from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.evaluation.classifiers import Labelled
from hhsae_lightning.fitted import Fitted
from hhsae_lightning.risk.score import RiskScore
from hhsae_lightning.risk.settings import RiskSettings
from hhsae_lightning.risk.teacher import fit_teacher, mixed_rows

BATCH = 512
LESSON_FLOATS = 80_000_000


def starting_atoms(fitted: Fitted, x: np.ndarray, most: int) -> torch.Tensor:
    """The encoders of the busiest atoms, as maps from features, with the context taken out -> (most, n_features)."""
    busiest = np.argsort(-fitted.encode(x[:: len(x) // 5000 + 1]).atoms.getnnz(0), kind="stable")[:most]
    encoder = fitted.through_residual(fitted.network.atoms.encoder.detach().numpy()[busiest])
    return F.normalize(torch.from_numpy(encoder), dim=1)


def distil(x: torch.Tensor, target: torch.Tensor, start: torch.Tensor, settings: RiskSettings, seed: int) -> RiskScore:
    """Fit `target` (rows,) logits from `x` (rows, n_features)."""
    k, steps = min(settings.k_atoms, len(start)), min(settings.steps, max(len(x) // 20, 200))
    encoder, bias, head = 0.5 * start, torch.zeros(len(start)), torch.zeros(len(start))
    context, baseline = torch.zeros(x.shape[1]), target.mean().reshape(1)
    weights = [weight.requires_grad_() for weight in (baseline, context, encoder, bias, head)]
    optimizer = torch.optim.Adam(weights, settings.lr, fused=True)
    generator = torch.Generator().manual_seed(seed)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 2 * settings.lr * min(1 - step / steps, 0.5)
        rows = torch.randint(len(x), (BATCH,), generator=generator)
        batch = x.index_select(0, rows)
        drive = F.linear(batch, encoder, bias)
        places = drive.detach().topk(k, sorted=False).indices
        logit = baseline + batch @ context + (drive * head).gather(1, places).mul(drive.gather(1, places) > 0).sum(1)
        optimizer.zero_grad()
        (F.mse_loss(logit, target[rows]) + settings.l1 * encoder.abs().sum()).backward()
        optimizer.step()
    b, c, e, bi, h = (weight.detach().double().numpy() for weight in weights)
    return RiskScore(b, c, e, bi, h, np.array([k]))


def calibrate(score: RiskScore, val: Labelled) -> RiskScore:
    """Platt scaling, folded into the weights. A prior holds it near no change when positives are few."""
    logit = score.logit(val.x)
    centre = float(np.average(logit, weights=special.expit(logit)))

    def cost(params: np.ndarray) -> float:
        scaled = np.exp(params[0]) * (logit - centre) + centre + params[1]
        return float((np.logaddexp(0, scaled) - val.y * scaled).sum() + (params**2 / (2 * 0.3**2)).sum())

    log_slope, shift = optimize.minimize(cost, np.zeros(2)).x
    slope = np.exp(log_slope)
    baseline = slope * (score.baseline - centre) + centre + shift
    return replace(score, baseline=baseline, context=slope * score.context, head=slope * score.head)


def fit_score(fitted: Fitted, train: Labelled, val: Labelled | None, settings: RiskSettings, seed: int) -> RiskScore:
    train = Labelled(train.x, train.y)
    val = Labelled(val.x, val.y) if val else train.select(np.arange(0))
    count = min(settings.lessons, 40 * len(train.y), LESSON_FLOATS // train.x.shape[1])
    lessons = mixed_rows(train, fitted.preprocessor.owners, count, np.random.default_rng(seed))
    target = torch.from_numpy(fit_teacher(train, val, seed)(lessons)).float()
    with torch.enable_grad():
        score = distil(
            torch.from_numpy(lessons), target, starting_atoms(fitted, train.x, settings.n_atoms), settings, seed
        )
    return calibrate(score, val) if len(val.y) else score


def fit_risk(fitted: Fitted, data: Dataset, settings: RiskSettings, seed: int) -> RiskScore:
    train, val = (Labelled.of(part.sample(settings.max_rows, seed)) for part in (data.train, data.val))
    return fit_score(fitted, train, val, settings, seed)
