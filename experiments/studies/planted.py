"""SIMULATED: are planted atoms and subtypes recovered, and does steering hit them?

python -m experiments.studies.planted
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

from experiments.common import fit_default, gather, keep, show
from hhsae_lightning.data.dataset import Dataset, Part
from hhsae_lightning.data.domains.planted import Planted, PlantedSettings, simulate
from hhsae_lightning.data.domains.table import TableDataModule
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.model.autoencoder import unit
from hhsae_lightning.model.tuned import AnyNetwork
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.synthesis.sample import steering
from hhsae_lightning.synthesis.settings import Knobs, SynthesisSettings

SIMULATORS = {
    "default": PlantedSettings(),
    "strong background": PlantedSettings(background=10.0),
    "strong background, subtype atoms twice as common": PlantedSettings(background=10.0, shared=2.0),
}


def atoms_recovered(preprocessor: Preprocessor, network: AnyNetwork, truth: Planted) -> float:
    """The share of true atoms with a learned one at cosine 0.9 or more, in the table's own units."""
    learned = network.atom_directions * [column.scale for column in preprocessor.columns]  # type: ignore[union-attr]
    return float(((truth.atoms @ unit(learned).T).max(1) >= 0.9).mean())


def modules_of(model: Model, part: Part) -> np.ndarray:
    return model.assign_part(part)


def steering_accuracy(model: Model, data: Dataset, truth: Planted, carriers: np.ndarray | None = None) -> float:
    """The share of sampled rows that lie furthest along the true atoms of their module's subtype."""
    cases = data.train.select(data.train.y == 1)
    source = steering(model, SynthesisSettings(), carriers)
    member, directions, hits = modules_of(model, cases), unit(truth.atoms[truth.motifs].sum(1)), []
    for module in range(len(source.kinds)):
        made = next(source.sample(500, Knobs(module), seed=0)).cells - truth.frame.mean().to_numpy()
        hits.append(
            (
                (made @ directions.T).argmax(1) == np.bincount(truth.subtype[cases.rows][member == module]).argmax()
            ).mean()
        )
    return float(np.mean(hits))


def measure(name: str, seed: int) -> pd.DataFrame:
    settings = replace(SIMULATORS[name], subtypes=4 + seed)
    truth = simulate(settings, seed)
    data = TableDataModule(seed=seed, frame=truth.frame.assign(label=truth.subtype >= 0), label="label").prepare()
    model = fit_default(data, seed)
    seen, unseen = (part.select(part.y == 1) for part in (data.train, data.test))
    pca = PCA(settings.rank).fit(data.train.x[data.train.y == 0])
    residuals = [part.x - pca.inverse_transform(pca.transform(part.x)) for part in (seen, unseen)]
    told = KMeans(settings.subtypes, n_init=10, random_state=seed).fit(residuals[0]).predict(residuals[1])
    line = {
        "simulator": name,
        "atoms recovered": atoms_recovered(model.preprocessor, model.network.autoencoder, truth),
        "after tuning": atoms_recovered(model.preprocessor, model.network, truth),
        "module ARI": adjusted_rand_score(truth.subtype[unseen.rows], modules_of(model, unseen)),
        "k-means ARI": adjusted_rand_score(truth.subtype[unseen.rows], told),
        "steered to its subtype": steering_accuracy(model, data, truth),
    }
    return pd.DataFrame([line])


if __name__ == "__main__":
    for place, name in enumerate(SIMULATORS):
        for seed in range(5):
            keep("planted", f"{place}-{seed}", partial(measure, name, seed))
    show("SIMULATED, mean of 5 seeds with 4 to 8 subtypes", gather("planted").groupby("simulator", sort=False).mean())
