"""The autoencoder alone, beside plain top-k and sparsify at the same width, k and number of steps, on one thread.

OMP_NUM_THREADS=1 python -m experiments.studies.manifolds [FIRST_SEED] [--seeds N]

The last fifth of each set of vectors is held out. It needs the text extra, and: pip install eai-sparsify
"""

import argparse
import time
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.cluster import KMeans

from experiments.common import gather, keep, show
from experiments.dictionaries import Dictionary, sparsify, top_k
from experiments.kind_tables import ENCODER
from experiments.tables import DATA
from hhsae_lightning import HHSAE, ActivationsDataModule
from hhsae_lightning.evaluation.concepts import concept_f1
from hhsae_lightning.model.fast.compiling import compile_kernels
from hhsae_lightning.text.encoder import encode, identify

TEXTS = {"home_requests": "home_requests.csv.gz", "bank_messages": "known_kinds/bank_messages.csv.gz"}
CONCEPTS = {"home_requests": ["intent", "domain"], "bank_messages": ["kind"], "wikitext": []}
SIZES = {"wikitext": (1024, 16), "home_requests": (512, 8), "bank_messages": (512, 8)}
STEPS = 2000


def vectors_of(name: str) -> tuple[np.ndarray, pd.DataFrame]:
    if name == "wikitext":
        keys = {"model": "distilbert/distilgpt2", "layer": 3, "tokens": 80_000}
        return np.load(ActivationsDataModule(path=DATA / "wikitext/valid.txt.gz", **keys).cached()), pd.DataFrame()
    frame = pd.read_csv(DATA / TEXTS[name])
    frame = frame.sample(frac=1, random_state=0) if name == "bank_messages" else frame  # the other is shuffled
    return encode(frame["text"].tolist(), *identify(ENCODER)), frame


def ours(rows: np.ndarray, seed: int, **settings: int) -> tuple[Dictionary, HHSAE]:
    """Its time is that of the whole fit, with the modules and their names."""
    start = time.process_time()
    model = HHSAE(model=settings, val_share=0.05, random_state=seed).fit(rows)
    return Dictionary(lambda x: model.encode(x).atoms, model.model_.rebuild, time.process_time() - start), model


def measure(name: str, seed: int) -> pd.DataFrame:
    (vectors, frame), (n_atoms, k) = vectors_of(name), SIZES[name]
    seen, held = np.split(vectors, [cut := len(vectors) * 4 // 5])
    truths = {column: np.split(pd.factorize(frame[column])[0], [cut]) for column in CONCEPTS[name]}

    def concepts(units: object) -> dict[str, float]:
        codes = units(seen), units(held)
        return {f"F1, {column}": concept_f1(*codes, *truth) for column, truth in truths.items()}

    same = {"n_atoms": n_atoms, "k_atoms": k, "context_rank": 0}  # a context would be more numbers in each row
    fitted = {
        "ours": ours(seen, seed, **same)[0],
        "ours, in 70% of the steps": ours(seen, seed, **same, epoch_steps=70)[0],
        "ours, with its default context": ours(seen, seed, n_atoms=n_atoms, k_atoms=k)[0],
        "plain top-k": top_k(seen, n_atoms, k, STEPS, seed),
        "sparsify": sparsify(seen, n_atoms, k, STEPS, seed),
    }
    lines = {method: own.figures(held) | (concepts(own.encode) if truths else {}) for method, own in fitted.items()}
    if truths:
        atoms, model = ours(seen, seed)
        count = model.model_.network.shape.n_motifs
        members = np.array([np.bincount(module.motifs, minlength=count) for module in model.model_.kinds])
        lines["our defaults: atoms"] = atoms.figures(held) | concepts(atoms.encode)
        lines["our defaults: motifs"] = concepts(lambda x: model.encode(x).motifs)
        lines["our defaults: modules"] = concepts(lambda x: model.encode(x).motifs @ members.T)
        told = lines["k-means, told the count"] = {}
        for column, truth in truths.items():
            means = KMeans(truth[0].max() + 1, n_init=1, random_state=seed).fit(seen)
            told[f"F1, {column}"] = concepts(partial(nearness, means))[f"F1, {column}"]
    return pd.DataFrame(lines).T.rename_axis("method").reset_index().assign(vectors=name)


def nearness(means: KMeans, x: np.ndarray) -> sparse.csr_matrix:
    """Each row's likeness to its nearest centre."""
    return sparse.csr_matrix(np.eye(means.n_clusters)[means.predict(x)] / (1 + means.transform(x)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("first", nargs="?", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=1)
    given = parser.parse_args()
    compile_kernels()
    for seed in range(given.first, given.first + given.seeds):
        for name in reversed(SIZES):
            keep(f"manifolds-{given.first}", f"{name}-{seed}", partial(measure, name, seed))
    for name, lines in gather(f"manifolds-{given.first}").groupby("vectors"):
        show(name, lines.groupby("method", sort=False).mean(numeric_only=True).dropna(axis=1, how="all"))
