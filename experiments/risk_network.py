"""Could the score do with one set of atoms, the network's? Test AUPRC of several ways to use the network.

python -m experiments.risk_network
"""

from functools import partial

import numpy as np
import pandas as pd
import torch

from experiments.common import gather, keep, show
from experiments.risk import lines_of, prepare, trained_on
from experiments.tables import KNOWN
from hhsae_lightning.data.module import Rows
from hhsae_lightning.evaluation.classifiers import Labelled
from hhsae_lightning.fitted import Fitted
from hhsae_lightning.model.settings import ModelSettings, TrainerSettings
from hhsae_lightning.model.training import train as train_network
from hhsae_lightning.risk.distil import inputs_of
from hhsae_lightning.risk.network import fit_head
from hhsae_lightning.risk.settings import RiskSettings
from hhsae_lightning.risk.student import fit_student
from hhsae_lightning.risk.teacher import fit_teacher

SEED = 100
EVERY_ATOM = 10_000


def measure(study: str, name: str) -> pd.DataFrame:
    data = prepare(study, name, SEED)
    fitted, (train, val, test) = trained_on(data, SEED), map(Labelled.of, data.parts.values())
    teacher = fit_teacher(train, val, data.train.groups, SEED)
    score = fit_student(fitted, teacher, train, val, RiskSettings(), SEED)
    logits = {
        "the score": score.logit(test.x),
        "only a head on the network's atoms": fit_head(fitted, train, val, EVERY_ATOM).logit(test.x),
    }
    centre = inputs_of(score.ramps, train.x).mean(0)
    train, val, test = (rows._replace(x=inputs_of(score.ramps, rows.x) - centre) for rows in (train, val, test))
    tensors = [Rows(torch.from_numpy(rows.x), torch.tensor(rows.y), np.ones(len(rows.y))) for rows in (train, val)]
    network = train_network(ModelSettings(), TrainerSettings(progress_bar=False), *tensors, SEED).network
    head = fit_head(Fitted(data.preprocessor, network), train, val, EVERY_ATOM)
    logits["the same, with ramps in the network's input"] = head.logit(test.x)
    return lines_of(study, name, test.y, logits)


if __name__ == "__main__":
    for study, name in [*(("sharp", name) for name in KNOWN), ("simulated", "planted")]:
        keep("risk_network", name, partial(measure, study, name))
    show("AUPRC", gather("risk_network").pivot_table("auprc", "model", "table", sort=False))
