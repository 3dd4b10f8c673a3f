"""Text and vectors: the figures of docs/results.md.

python -m experiments.studies.text [words] [encoder] [vectors] [mixed] [speed] [scale]

An encoder needs the extra `text`.
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score, average_precision_score, silhouette_score

from experiments.common import SEEDS, fit_default, gather, keep, show
from experiments.tables import DATA
from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.data.domains.table import TableDataModule
from hhsae_lightning.discovery.membership import NONE
from hhsae_lightning.paper.subtypes import best_f1, score_kinds
from hhsae_lightning.text import encoder

MESSAGES = DATA / "known_kinds/bank_messages.csv.gz"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
GIVEN = ("words", "encoder", "vectors")
OPENINGS = ["customer called about", "email from the client on", "asked at the branch about", "second message on"]
TOPICS = ["a late delivery", "the new card", "a change of address", "the monthly fee", "a transfer", "the mobile app"]
ENDINGS = ["will call back", "no action needed", "sent to the team", "seemed worried", "closed today", "thanked us"]


def noted_claims(rows: int = 6000, seed: int = 0) -> pd.DataFrame:
    """SIMULATED: one kind shows only in the note, one only in the numbers, and one needs both."""
    random = np.random.default_rng(seed)
    amount, hour = np.exp(random.normal(5.4, 0.9, rows)).round(2), random.integers(0, 24, rows)
    days = random.integers(1, 1500, rows)
    remark = random.choice(
        ["wallet stolen", "wants a refund", "all fine", "has moved"], rows, p=[0.025, 0.15, 0.5, 0.325]
    )
    parts = [random.choice(phrases, rows) for phrases in (OPENINGS, TOPICS, ENDINGS)]
    remark = np.where(
        remark == "wallet stolen", random.choice(["card", "phone", "wallet"], rows) + " was stolen", remark
    )
    note = [f"{a} {b}, {r}, {c} (ref {n})" for a, b, c, r, n in zip(*parts, remark, range(rows), strict=True)]
    kinds = {
        "text": np.char.endswith(remark, "stolen"),
        "numbers": (hour < 4) & (days < 240),
        "both": (remark == "wants a refund") & (amount > 500),
    }
    kind = pd.Series(np.select(list(kinds.values()), list(kinds), "")).where(random.random(rows) < 0.95, "")
    frame = pd.DataFrame({"amount": amount, "note": note, "hour": hour, "account_days": days})
    frame = frame.join(pd.DataFrame(random.normal(size=(rows, 4)).round(2)).add_prefix("score"))
    return frame.assign(label=(kind != "").astype(int), kind=kind.where(kind != ""))


def split(frame: pd.DataFrame, seed: int, model: str | None = None) -> Dataset:
    return TableDataModule(frame=frame, label="label", drop=["kind"], encoder=model, seed=seed).prepare()


def linear_auprc(data: Dataset, x: np.ndarray) -> float:
    """Of logistic regression on `x` (all rows, features), with the penalty that does best on the validation rows."""
    fits = [LogisticRegression(C=c, max_iter=300).fit(x[data.train.rows], data.train.y) for c in (10, 100, 1000)]
    val, test = (
        [average_precision_score(p.y, f.decision_function(x[p.rows])) for f in fits] for p in (data.val, data.test)
    )
    return test[np.argmax(val)]


def kmeans_ari(data: Dataset, vectors: np.ndarray, passes: np.ndarray, seed: int) -> float:
    """k-means on the known cases' embeddings, with the count by silhouette. Only test rows that pass get a cluster."""
    known, cases = np.r_[data.train.rows, data.val.rows], data.test.y == 1
    known = vectors[known[data.table.y[known] == 1]]
    fits = [KMeans(count, n_init=3, random_state=seed).fit(known) for count in range(2, 13)]
    best = max(fits, key=lambda fit: silhouette_score(known, fit.labels_))
    clusters = np.where(passes, best.predict(vectors[data.test.rows]), NONE)
    return adjusted_rand_score(data.table.hidden["kind"].iloc[data.test.rows[cases]], clusters[cases])


def on_messages(given: str, seed: int) -> pd.DataFrame:
    """The model is `given` the words, the words and the encoder, or only the encoder's vectors."""
    frame = pd.read_csv(MESSAGES)
    if given == "words":
        texts, data = frame["text"], split(frame, seed)
        x = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True).fit(texts[data.train.rows]).transform(texts)
    else:
        x = encoder.encode(frame["text"].tolist(), *encoder.identify(ENCODER))
        data = split(frame, seed, ENCODER) if given == "encoder" else split(frame.assign(text=list(x)), seed)
    start = time.process_time()
    found, test = fit_default(data, seed), data.test
    seconds, logit, kinds = time.process_time() - start, found.risk.logit(test.x), found.kinds
    member, by_rule = found.assign_part(test), kinds.rules_hold(data.preprocessor, test.cells)
    line = {"seed": seed, "auprc": average_precision_score(test.y, logit), "linear_auprc": linear_auprc(data, x)}
    line |= score_kinds(data.table.hidden["kind"].iloc[test.rows], test.y == 1, member, by_rule)
    line |= {"kmeans_ari": kmeans_ari(data, x, logit > kinds.membership.cut, seed)} if given != "words" else {}
    return pd.DataFrame([line | {"kinds": len(kinds), "seconds": seconds, "names": " | ".join(k.name for k in kinds)}])


def on_mixed(seed: int) -> pd.DataFrame:
    data = split(noted_claims(seed=seed), seed)
    kinds, truth = fit_default(data, seed).kinds, data.table.hidden["kind"].iloc[data.test.rows]
    by_rule, lines = kinds.rules_hold(data.preprocessor, data.test.cells), []
    for name in ("text", "numbers", "both"):
        own = np.where((truth == name).fillna(False), 0, NONE)
        scores = [best_f1(own, rows[:, None]) for rows in by_rule.T]
        lines.append((name, seed, len(kinds), max(scores), kinds.listed[np.argmax(scores)].rule))
    return pd.DataFrame(lines, columns=["kind", "seed", "kinds", "rule_f1", "rule"])


def encoder_speed() -> pd.DataFrame:
    """Without the cache, and then from it."""
    texts, named = pd.read_csv(MESSAGES)["text"].sample(2000, random_state=0).tolist(), encoder.identify(ENCODER)
    model, speeds = encoder.load(*named), {}
    encoder.encode(texts, *named)
    for name, run in {"encoder": lambda: model.encode(texts), "cache": lambda: encoder.encode(texts, *named)}.items():
        start = time.process_time()
        run()
        speeds[name] = len(texts) / (time.process_time() - start)
    return pd.DataFrame([speeds])


def at_scale(given: str, times: int) -> pd.DataFrame:
    """SIMULATED rows, for time and memory only: each message again, with another's last word or with some noise."""
    frame, random = pd.concat([pd.read_csv(MESSAGES)] * times, ignore_index=True), np.random.default_rng(0)
    if given == "words":
        frame["text"] += " " + random.permutation(frame["text"].str.split().str[-1].to_numpy())
    else:
        vectors = encoder.encode(frame["text"].tolist(), *encoder.identify(ENCODER))
        frame["text"] = list(vectors + 0.01 * random.standard_normal(vectors.shape, np.float32))
    start = time.process_time()
    fit_default(split(frame, 0), 0)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    seconds = time.process_time() - start
    return pd.DataFrame([{"given": given, "rows": len(frame), "seconds": seconds, "peak GB": gigabytes}])


def in_own_process(given: str, times: int) -> pd.DataFrame:
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(at_scale, given, times).result()


STUDIES = {
    # First, since a process inherits its parent's peak of memory.
    "scale": {f"{given}-{n}": partial(in_own_process, given, n) for given in ("words", "vectors") for n in (1, 10)},
    **{given: {seed: partial(on_messages, given, seed) for seed in SEEDS} for given in GIVEN},
    "mixed": {seed: partial(on_mixed, seed) for seed in SEEDS},
    "speed": {0: encoder_speed},
}

if __name__ == "__main__":
    for study in sys.argv[1:] or STUDIES:
        for part, measure in STUDIES[study].items():
            keep(f"text-{study}", str(part), measure)
        lines = gather(f"text-{study}")
        show(study, lines.drop(columns="names", errors="ignore"))
        if study in GIVEN:
            show("mean and spread", lines.drop(columns=["seed", "names"]).agg(["mean", "std"]))
