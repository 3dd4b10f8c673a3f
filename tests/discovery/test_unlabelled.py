"""The autoencoder alone, on SIMULATED embeddings of three topics with two subjects each, and on a tiny model."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score
from support import SCRIPT, cli, results

from hhsae_lightning import HHSAE, ActivationsDataModule, TableDataModule
from hhsae_lightning.data import vector_table
from hhsae_lightning.data.module import training_batches
from hhsae_lightning.errors import UserError
from hhsae_lightning.model.settings import ModelSettings
from hhsae_lightning.model.sizing import from_rows

SUBJECTS = np.array(["rain", "snow", "piano", "drums", "pasta", "curry"])
QUICK = ["model.epochs=5", "model.epoch_steps=40", "logger=none"]


def embeddings(rows, width=160, seed=0):
    fixed, random = np.random.default_rng(9), np.random.default_rng(seed)
    centres = fixed.normal(size=(3, width)).repeat(2, 0) + 0.5 * fixed.normal(size=(6, width))
    subject = random.integers(6, size=rows)
    vectors = centres[subject] * random.uniform(0.7, 1.3, (rows, 1)) + 0.3 * random.normal(size=(rows, width))
    return (vectors * np.linspace(1, 3, width) + 5).astype(np.float32), subject


def explained(vectors, rebuilt):
    return 1 - np.square(vectors - rebuilt).sum() / np.square(vectors - vectors.mean(0)).sum()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, (vectors, subject) = tmp_path_factory.mktemp("alone"), embeddings(1500)
    np.save(folder / "vectors.npy", vectors)
    titles = [f"about {word} {SCRIPT} item{place}" for place, word in enumerate(SUBJECTS[subject])]
    pd.DataFrame({"title": titles, "subject": subject}).to_csv(folder / "titles.csv", index=False)
    done = cli(
        "data=table", f"data.vectors={folder}/vectors.npy", f"data.path={folder}/titles.csv", "data.show=[title]",
        "data.drop=[subject]", "subtypes.truth=subject", "model.k_atoms=2", *QUICK,
        f"hydra.run.dir={folder}/run",
    )  # fmt: skip
    assert done.status == 0, done.err
    return folder


def test_the_vector_is_not_cut_and_the_variance_is_that_of_its_own_numbers(folder):
    model, (new, _) = HHSAE.load(folder / "run"), embeddings(1000, seed=1)
    assert model.components_.shape[1] == 160
    reported = results(folder / "run")["metrics"]["autoencoder/explained_variance"]
    assert explained(new, model.model_.rebuild(new)) == pytest.approx(reported, abs=0.01)
    assert reported > 0.85


def test_modules_follow_the_topics_have_names_in_words_and_claim_no_risk(folder):
    model, (new, subject) = HHSAE.load(folder / "run"), embeddings(600, seed=1)
    np.save(folder / "new.npy", new)
    assert cli("task=score", f"model_dir={folder}/run", f"input={folder}/new.npy", f"output={folder}/s.csv").status == 0
    lines = pd.read_csv(folder / "s.csv")
    assert lines["module"].tolist() == model.explain(new)["module"].tolist()
    assert max(adjusted_rand_score(truth, lines["module"]) for truth in (subject, subject // 2)) > 0.6
    assert np.mean([word in name for word, name in zip(SUBJECTS[subject], lines["module_name"], strict=True)]) > 0.9
    assert not {"risk", "lift", "precision", "confirmed"} & {*lines, *model.modules_}
    assert results(folder / "run")["metrics"]["concepts/motifs"] > 0.8
    assert "modules_" in dir(model)


def test_the_browser_goes_down_and_up_and_its_search_says_what_it_finds(folder, open_page):
    page = open_page(folder / "run/report.html")
    page.click("#module-0 > summary")
    page.click("#module-0 .tier > summary")
    atom = page.locator("#module-0 .tier a").first.get_attribute("href")
    page.locator("#module-0 .tier a").first.click()
    assert SCRIPT in page.locator(f"{atom} li").first.inner_text()
    page.click("#module-0 > summary")
    page.click(f"{atom} a[href='#module-0']")
    assert page.locator("#module-0 .tier").first.is_visible()
    shown = page.locator("#atom-list > details:visible > summary")
    page.fill("#atom-search", atom.removeprefix("#atom-"))
    assert shown.count() == 1
    page.fill("#atom-search", "PIANO about")
    assert 0 < shown.count() < page.locator("#atom-list > details").count()
    page.fill("#atom-search", "zebra")
    assert (shown.count(), page.inner_text("#atoms-found")) == (0, "No atom matches.")


def test_an_array_comes_back_in_its_own_numbers(tmp_path):
    vectors, _ = embeddings(800, 64)
    HHSAE(model={"epochs": 3, "epoch_steps": 30}, random_state=0).fit(vectors).save(tmp_path)
    model = HHSAE.load(tmp_path)
    assert model.n_features_in_ == 64
    assert explained(vectors, model.inverse_transform(model.transform(vectors)).to_numpy()) > 0.85


def test_a_cut_vectors_variance_counts_what_was_cut(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"v": list(random.normal(size=(1500, 384)).astype(np.float32)), "y": np.arange(1500) % 9 == 0})
    frame.to_parquet(tmp_path / "rows.parquet")
    table = ["data=table", f"data.path={tmp_path}/rows.parquet", "data.label=y", "stages=[report]"]
    assert cli(*table, *QUICK, f"hydra.run.dir={tmp_path}/run").status == 0
    model, new = HHSAE.load(tmp_path / "run"), random.normal(size=(1000, 384)).astype(np.float32)
    truth = explained(new, np.stack(model.inverse_transform(model.transform(pd.DataFrame({"v": list(new)})))["v"]))
    for name in ("autoencoder/explained_variance", "val/explained_variance"):
        assert results(tmp_path / "run")["metrics"][name] == pytest.approx(truth, abs=0.02)


def test_a_long_file_is_read_in_pieces_and_no_held_out_row_is_trained_on(tmp_path, monkeypatch):
    monkeypatch.setattr(vector_table, "SAMPLED_ROWS", (500, 500))
    peaks = []
    for rows in (2000, 20_000):
        np.save(tmp_path / "long.npy", np.c_[np.arange(rows), embeddings(rows)[0]].astype(np.float32))
        tracemalloc.start()
        data = TableDataModule(vectors=tmp_path / "long.npy").prepare()
        column, batches = data.preprocessor.uncut, training_batches(data, 256, 100, 0)
        drawn = np.concatenate([column.restore(x.numpy())[:, 0].round() for x, _ in batches])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert set(drawn) == set(range(rows)) - {*data.val.places, *data.test.places}
    assert peaks[1] < 1.3 * peaks[0]


@pytest.fixture
def tiny_model(tmp_path, monkeypatch):
    """With random weights, and a tokenizer of whole words."""
    import tokenizers
    import transformers

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: at for at, word in enumerate(SUBJECTS)}, "rain"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path / "tiny")
    torch.manual_seed(0)
    sizes = {"vocab_size": 6, "n_embd": 16, "n_layer": 3, "n_head": 2, "n_positions": 32}
    network = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)).eval()
    network.save_pretrained(tmp_path / "tiny")
    ids = np.random.default_rng(0).integers(6, size=(40, 16))
    (tmp_path / "text.txt").write_text("\n".join(" ".join(SUBJECTS[line]) for line in ids))
    return network, ids, {"model": str(tmp_path / "tiny"), "path": str(tmp_path / "text.txt"), "sequence": 16}


def test_activations_are_the_layers_own_are_cached_and_keep_their_tokens(tiny_model, monkeypatch):
    network, ids, keys = tiny_model
    data = (module := ActivationsDataModule(layer=2, **keys)).prepare()
    truth = network(torch.tensor(ids), output_hidden_states=True).hidden_states[2][:, 1:].flatten(0, 1).detach()
    assert_allclose(data.preprocessor.uncut.restore(data.test.x), truth[data.test.places], atol=1e-5)
    assert data.table.hidden["text"].str.extract("⟦(.*)⟧")[0].tolist() == SUBJECTS[ids[:, 1:].ravel()].tolist()
    assert not set(data.test.places // 15) & set(data.train.places // 15)
    same, changed = module.measure(lambda vectors: vectors), module.measure(lambda vectors: -vectors)
    assert same["language_model/spliced_loss"] == pytest.approx(same["language_model/loss"])
    assert changed["language_model/spliced_loss"] != pytest.approx(same["language_model/loss"])
    monkeypatch.setattr(ActivationsDataModule, "activations", None)
    assert ActivationsDataModule(layer=2, **keys).prepare().digest() == data.digest()
    with pytest.raises(UserError, match="has 3 layers"):
        ActivationsDataModule(layer=4, **keys).prepare()


def test_the_experiment_compares_ranks_at_an_equal_count_of_active_numbers(tiny_model, tmp_path):
    own = [f"data.{key}={value}" for key, value in tiny_model[2].items()]
    sizes = ["model.n_atoms=24", "model.active=6", "model.context_rank=0,4", "model.epochs=2", "model.epoch_steps=10"]
    done = cli("-m", "+experiment=activations", *own, *sizes, "logger=none", f"hydra.sweep.dir={tmp_path}/sweep")
    assert done.status == 0, done.err
    table = pd.read_csv(tmp_path / "sweep/comparison/dictionaries.csv")
    assert table["active atoms"].round().tolist() == [6, 2]
    assert table[["explained variance", "dead", "dense", "spliced"]].notna().all(axis=None)
    assert "<mark>" in next(tmp_path.glob("sweep/*/report.html")).read_text()


@pytest.mark.parametrize("count", [2, 4, 12])
def test_the_context_takes_a_background_but_leaves_clusters(count):
    random = np.random.default_rng(count)
    directions, noise = random.normal(size=(count, 64)), random.normal(0, 0.5, (2000, 64))
    ranks = [
        from_rows(ModelSettings(), torch.tensor(rows + noise), torch.zeros(2000)).shape.context_rank
        for rows in (random.normal(size=(2000, count)) @ directions, directions[random.integers(count, size=2000)])
    ]
    assert ranks == [count, 0]


def test_a_file_of_vectors_may_be_the_path_and_what_needs_cases_says_so(folder):
    assert TableDataModule(path=folder / "vectors.npy").prepare().preprocessor.uncut
    done = cli("task=sample", f"model_dir={folder}/run", f"output={folder}/made.csv")
    assert done.status == 1 and "had no label" in done.err
