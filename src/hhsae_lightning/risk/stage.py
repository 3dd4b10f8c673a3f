"""The risk stage: a teacher labels mixed rows, the network is tuned on them, and validation rows calibrate it."""

from dataclasses import replace

import numpy as np
from scipy import optimize, special

from hhsae_lightning.data.dataset import Dataset, Part
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.data.rows import Rows
from hhsae_lightning.errors import UserError
from hhsae_lightning.evaluation.classifiers import Scorer, as_sampled, linear_weights, log_loss
from hhsae_lightning.model.autoencoder import Autoencoder
from hhsae_lightning.model.settings import ModelSettings
from hhsae_lightning.model.tuned import TunedNetwork
from hhsae_lightning.risk.constraints import feature_signs
from hhsae_lightning.risk.prototypes import Whitening, by_kernel, fit_prototypes, likeness
from hhsae_lightning.risk.rows import TuningRows
from hhsae_lightning.risk.settings import RiskSettings
from hhsae_lightning.risk.start import choose_ramps, starting_network
from hhsae_lightning.risk.teacher import Teacher, base_logit, with_member
from hhsae_lightning.risk.tuning import RiskPhase, Tuner

USUAL_ERROR = 0.3  # of a score's log slope and of its logit, before it is calibrated
NOISY, CLEAR = 0.35, 0.65  # the teacher's pseudo R² at which the labels start to count, and at which they count fully
CALIBRATION_CELLS = 30_000_000


def calibrate(network: TunedNetwork, val: Rows) -> TunedNetwork:
    """Platt scaling, folded into the weights. A prior holds it near no change when cases are few."""
    logit = network.logit(val.x)
    centre = float(np.average(logit, weights=val.weights * special.expit(logit)))

    def cost(params: np.ndarray) -> float:
        scaled = np.exp(params[0]) * (logit - centre) + centre + params[1]
        return val.weights.sum() * log_loss(val, scaled) + params @ params / (2 * USUAL_ERROR**2)

    log_slope, shift = optimize.minimize(cost, np.zeros(2), method="L-BFGS-B", bounds=[(-3, 3), (-20, 20)]).x
    slope = float(np.exp(log_slope))
    baseline = slope * (network.baseline - centre) + centre + shift
    return replace(network, baseline=baseline, curves=slope * network.curves, head=slope * network.head)


def sampling_noise(case_risks: np.ndarray, held: Rows) -> float:
    """The variance of the risks' level on `held`, over what it would be if other rows weighed as cases do.

    It is worked out from the cases' risks (cases,), since a thin sample may by chance hold no risky other row.
    """
    other, case = (np.average(w, weights=w) for w in (held.weights[held.y == label] for label in (0, 1)))
    typical_risk = np.average(case_risks, weights=(1 - case_risks).clip(1e-12))
    return float(1 + (other / case - 1) * typical_risk)


def recalibrate_intercept(network: TunedNetwork, held: Rows) -> TunedNetwork:
    """Move the baseline until the weighted risks of `held` sum to its cases, or less far if its sample is thin.

    A slope fitted on sampled rows suits the middle of the sample, while most of the sum comes from its very top.
    """
    logit = network.logit(held.x)
    risks = special.expit(logit[held.y == 1])
    reach = np.abs(logit).max() + 50  # far enough to take every risk to 0, or to 1
    move = optimize.brentq(lambda by: held.weights @ (special.expit(logit + by) - held.y), -reach, reach)
    variance = sampling_noise(risks, held) / max((1 - risks).sum(), 1e-12)
    return replace(network, baseline=network.baseline + move * USUAL_ERROR**2 / (USUAL_ERROR**2 + variance))


def with_share(network: TunedNetwork, rows: Part, share: float) -> TunedNetwork:
    """With its baseline moved until the mean risk of the `rows` is `share`."""
    logit = network.logit(rows.x)
    move = optimize.brentq(lambda by: np.average(special.expit(logit + by), weights=rows.weights) - share, -99, 99)
    return replace(network, baseline=network.baseline + move)


def risk_parts(data: Dataset, settings: RiskSettings, seed: int) -> tuple[Part, Part]:
    """The training and the validation rows, each cut down to `risk.max_rows`."""
    if data.table.labelling.is_partial:  # every label counts
        drawn = np.random.default_rng(seed).random(len(data.train)) * len(data.train) < settings.max_rows
        return data.train.select(~data.train.unknown | drawn), data.val
    return data.train.keep_cases(settings.max_rows, seed), data.val.keep_cases(settings.max_rows, seed)


def calibration_rows(data: Dataset, taught: Part, seed: int) -> Rows:
    """The validation rows. In a split by chance, the other training rows that are not in `taught` join them."""
    table, rows = data.table, data.val
    spare = data.train.rows[(data.train.y == 0) & ~np.isin(data.train.rows, taught.rows)]
    if len(spare) and 0 in rows.y and table.group is None and table.is_split_by_chance and table.holdout.blocks is None:
        both = Part(table, np.sort(np.r_[rows.rows, spare]), data.preprocessor)
        share = rows.weights[rows.y == 0].sum() / both.weights[both.y == 0].sum()
        rows = replace(both, corrected=both.weights * np.where(both.y == 0, share, 1))
    return rows.keep_cases(CALIBRATION_CELLS // len(data.preprocessor.features), seed).arrays()


def by_prototypes(whitening: Whitening, train: Rows, val: Rows, seed: int) -> Scorer:
    """A row's likeness to the cases in the autoencoder's residual, as a logit. It sees what no single column shows."""
    prototypes = fit_prototypes(whitening(train.x[train.cases]), seed)
    [slope], intercept = linear_weights(replace(val, x=likeness(whitening(val.x), *prototypes)[:, None]), None, c=10)
    return lambda x: slope * likeness(whitening(x), *prototypes) + intercept


def fit_risk(
    autoencoder: Autoencoder,
    preprocessor: Preprocessor,
    train: Rows,
    val: Rows,
    teacher: Teacher,
    settings: RiskSettings,
    model: ModelSettings | None,
    seed: int,
    tuner: Tuner,
    calibration: Rows | None = None,
) -> TunedNetwork:
    """The `autoencoder`, tuned to give the risk. `train` needs both classes, and `val` may be empty.

    `model` is as in `starting_network`. `calibration` stands for the same rows as `val`, with more that are not cases.
    """
    random, (train, val_sample, shift) = np.random.default_rng(seed), as_sampled(train, val)
    ramps = choose_ramps(teacher.splits(), train.x, settings.knots)
    network = starting_network(autoencoder, train, ramps, settings, model, random)
    share = 0.0  # of the teacher's votes that go to the residual
    if settings.network and val.rare_count:
        whitening = Whitening.fit(preprocessor, autoencoder, train)
        teacher, share = with_member(teacher, by_prototypes(whitening, train, val_sample, seed), val_sample)
    if val.rare_count and (kernel := by_kernel(preprocessor, train, val_sample, seed)):
        teacher, _ = with_member(teacher, kernel, val_sample)
    rows = TuningRows.draw(autoencoder, preprocessor.owners, train, settings, random, residual_share=share)
    # The labels of a noisy table would be overfitted, while those of a clear one take the network past the trees.
    label_weight = float(np.clip((teacher.pseudo_r2 - NOISY) / (CLEAR - NOISY), 0, 1))
    if network.context and settings.ordered:
        raise UserError("With a network of your own, the risk cannot be kept monotone. Leave out the constraints.")
    logits, signs = teacher(rows.mixed), feature_signs(preprocessor, settings)
    network = tuner.run(
        RiskPhase(network, rows, logits, base_logit(train), label_weight, signs, settings, seed, tuner.device)
    )
    # As sampled: at its full weight, one risky row of a thinned background would sway the slope.
    network = calibrate(network, val_sample) if len(val) else network
    network = replace(network, baseline=network.baseline + shift)
    return recalibrate_intercept(network, calibration or val) if shift and val.rare_count else network
