import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import claims, cli

from experiments.studies.planted import steering_accuracy
from hhsae_lightning.data.columns import FLAG
from hhsae_lightning.data.domains.table import TableDataModule
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.discovery.kinds import Kind
from hhsae_lightning.errors import UserError
from hhsae_lightning.synthesis.baselines.benchmark import measure_fidelity
from hhsae_lightning.synthesis.density import fit_marginals
from hhsae_lightning.synthesis.moves import Spread, shift
from hhsae_lightning.synthesis.sample import sample_frames, steering
from hhsae_lightning.synthesis.sampler import population
from hhsae_lightning.synthesis.settings import Knobs, SynthesisSettings

REAL = claims()


def large_amounts(model):
    return int(model.explain(REAL[(REAL["fraud"] == 1) & (REAL["amount"] > 1000)])["module"].mode()[0])


@pytest.mark.parametrize("real", [False, True])
def test_rows_sampled_for_a_module_are_of_its_true_subtype(planted, real):
    assert steering_accuracy(*planted, carriers=planted[1].train.cells if real else None) >= 0.9


@pytest.mark.parametrize("real", [False, True])
def test_no_row_is_a_copy_or_a_near_one(planted, real):
    model, data, _ = planted
    source = steering(model, SynthesisSettings(), data.train.cells if real else None)
    cells = np.concatenate([cases.cells for cases in source.sample(500, Knobs(), 0)])
    found = measure_fidelity(cells, data.train, data.test.select(data.test.y == 1), 0)
    assert found["exact_copies"] == 0
    assert found["closest_distance"] >= 0.5 * found["closest_distance_real"]


@pytest.mark.parametrize("recipe", ["steered", "paper"])
@pytest.mark.parametrize(
    "carriers", [None, REAL.assign(amount=REAL["amount"] * 50, zip="unknown")], ids=["density", "odd carriers"]
)
def test_every_value_is_legal(model, recipe, carriers):
    source = steering(
        model.model_, SynthesisSettings(recipe=recipe), None if carriers is None else model._cells(carriers)
    )
    made = pd.concat(sample_frames(model.model_, source, 700, Knobs(intensity=4, atoms={0: 3.0}), 0))
    assert list(made.columns) == [*REAL.columns[1:], "module"]
    assert len(made) == 700
    for name in ("amount", "hour", "age", "constant", "fraud"):
        assert made[name].dropna().between(REAL[name].min(), REAL[name].max()).all()
    assert made["hour"].dtype.kind == made["age"].dtype.kind == "i"
    assert_allclose(made["amount"], made["amount"].round(2))
    assert all(set(made[name]) <= set(REAL[name]) for name in ("shop", "zip"))
    assert not made.drop(columns=["age", "module"]).isna().any(axis=None)


def test_the_density_keeps_gaps_shares_and_correlations(model, planted):
    stored = model.model_
    made = stored.preprocessor.write(
        stored.sampler.density.sample(stored.preprocessor, stored.sampler.marginals, 20_000, np.random.default_rng(0))
    )
    assert made["age"].isna().mean() == pytest.approx(0.2, abs=0.03)
    assert made["amount"].median() == pytest.approx(REAL["amount"].median(), rel=0.08)
    assert (made["shop"] == "Café").mean() == pytest.approx((REAL["shop"] == "Café").mean(), abs=0.03)
    cells = planted[0].sampler.density.sample(
        planted[1].preprocessor, planted[0].sampler.marginals, 20_000, np.random.default_rng(0)
    )
    assert np.abs(np.corrcoef(cells.T) - np.corrcoef(planted[1].train.cells.T)).max() < 0.06


def test_a_what_if_reaches_a_kind_that_no_one_column_shows(planted):
    model, data, _ = planted
    source, random = steering(model, SynthesisSettings()), np.random.default_rng(0)
    reached = [model.assign(source.what_if(data.train.cells[:300], Knobs(k), random)) == k for k in model.kinds.numbers]
    assert np.mean(reached) > 0.7


def test_more_intensity_moves_the_top_feature_further(model):
    module = large_amounts(model)
    medians = [
        model.sample(1500, module, intensity, random_state=0)["amount"].median() for intensity in (0.25, 0.5, 1, 1.5)
    ]
    assert np.all(np.diff(medians) > 0)


def test_an_atom_knob_moves_rows_along_that_atom_and_holds_the_rest(planted):
    model, data, _ = planted
    source = steering(model, SynthesisSettings())
    plain, turned = (next(source.sample(200, Knobs(0, atoms=atoms), 0)).cells for atoms in ({}, {5: 0.5}))
    change = data.preprocessor.expand(turned) - data.preprocessor.expand(plain)
    assert_allclose(np.median(change, axis=0), 0.5 * model.network.atom_steps[5], atol=1e-4)
    assert (model.network.atom_steps == model.network.atom_directions).all(1).mean() > 0.3
    assert np.quantile(change.std(0), 0.9) < 1e-3


def test_a_shift_moves_a_levels_share_as_far_as_it_says(model):
    preprocessor = model.model_.preprocessor
    names = [feature.name for feature in preprocessor.features]
    cells = preprocessor.read(claims(20_000))
    direction = np.zeros((1, len(names)))
    direction[0, [names.index("zip = 00501"), names.index("zip = 90210"), names.index("age missing")]] = (
        FLAG * np.array([0.2, -0.2, 0.1])
    )
    moved = shift(preprocessor, model.model_.sampler.marginals, cells, direction[0], np.random.default_rng(0))
    assert_allclose((preprocessor.expand(moved) - preprocessor.expand(cells)).mean(0), direction[0], atol=0.03)


def test_the_literal_recipe_is_equations_3_to_5(planted):
    model, data, _ = planted
    source, module = steering(model, SynthesisSettings(recipe="paper")), model.kinds.numbered(0)
    x = data.preprocessor.expand(next(source.sample(200, Knobs(0, intensity=2.0), 0)).cells)
    innovation = 2.0 * np.array(module.beta) @ model.network.motif_atoms[module.motifs] @ model.network.atom_directions
    assert_allclose(
        model.network.autoencoder.residual(x),
        np.tile(model.network.autoencoder.residual(innovation), (200, 1)),
        atol=1e-3,
    )


def test_a_what_if_changes_only_what_the_knobs_move(model):
    rows = REAL[:50].assign(note="kept")
    module = large_amounts(model)
    changed = model.what_if(rows, module=module, random_state=0)
    assert (changed["amount"] > rows["amount"]).mean() > 0.9
    assert changed[["claim", "note"]].equals(rows[["claim", "note"]])
    assert model.explain(changed)["risk"].mean() > model.explain(rows)["risk"].mean() + 0.2
    assert_allclose(model.what_if(rows, module=module, intensity=0)["amount"], rows["amount"])


def test_unknown_knobs_list_the_valid_ones(model):
    with pytest.raises(UserError, match=r"no module 99\. The valid ones are: 0, 1"):
        model.sample(5, module=99)
    with pytest.raises(UserError, match=r"no atom -1\. The valid ones are 0 to"):
        model.sample(5, atoms={-1: 1.0})


def test_a_row_is_never_called_of_a_kind_that_it_has_not_reached(model):
    module = large_amounts(model)
    source = steering(model.model_, SynthesisSettings(conditions=["amount < 50 AND hour = 12"]))
    made = next(source.sample(200, Knobs(), 0))
    assert len(made.cells) == 200 and module not in made.module
    with pytest.raises(UserError, match=f"that the model takes for module {module}"):
        next(source.sample(1, Knobs(module), 0))


def test_memory_does_not_grow_with_rows(model, monkeypatch):
    def peak(rows):
        tracemalloc.start()
        assert sum(len(cases.cells) for cases in source.sample(rows, Knobs(), 0)) == rows
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    monkeypatch.setattr("hhsae_lightning.synthesis.steering.BATCH_FLOATS", 80_000)
    source = steering(model.model_, SynthesisSettings())
    assert peak(8000) < 1.2 * peak(2000)


@pytest.mark.parametrize("carriers", [None, REAL], ids=["density", "carriers"])
def test_rows_sampled_for_a_kind_are_of_it_and_within_its_spread(model, carriers):
    made = model.sample(1000, large_amounts(model), carriers=carriers, random_state=0)
    real = REAL[(REAL["fraud"] == 1) & (model.explain(REAL)["module"] == large_amounts(model)).fillna(False)]
    assert (model.explain(made)["module"] == made["module"]).fillna(False).all()
    assert (made["hour"] <= 3).mean() > 0.9  # a push by the mean would leave the hours as wide as they were
    assert np.log(made["amount"]).std() == pytest.approx(np.log(real["amount"]).std(), rel=0.3)


def test_the_carriers_label_makes_their_cases_the_parents(model, claims_run, tmp_path):
    """Some harmless rows, all of one age, are called cases. Only their label can make that age common."""
    odd = (model.explain(REAL)["risk"].rank() <= 100).to_numpy()
    rows = REAL.assign(age=REAL["age"].mask(odd, 33), fraud=odd.astype(int))
    bare, path = rows.drop(columns="fraud"), tmp_path / "made.csv"

    def share(made):
        return (made["age"][made["module"].isna()] == 33).mean()

    assert share(model.sample(3000, carriers=bare, random_state=0)) < 0.2
    assert share(model.sample(3000, carriers=rows, random_state=0)) > 0.4
    assert share(model.sample(3000, carriers=bare, y=odd, random_state=0)) > 0.4
    bare.assign(verdict=np.where(odd, "bad", "fine")).to_csv(tmp_path / "rows.csv", index=False)
    arguments = [f"carriers={tmp_path / 'rows.csv'}", "data.label=verdict", "data.positive=bad", "rows=3000"]
    assert cli("task=sample", f"model_dir={claims_run / 'model'}", f"output={path}", *arguments).status == 0
    assert share(pd.read_csv(path)) > 0.4
    assert model.sample(5, carriers=rows.assign(fraud=np.nan), random_state=0).equals(
        model.sample(5, carriers=bare, random_state=0)
    )
    with pytest.raises(UserError, match="carriers' label cannot be read"):
        model.sample(5, carriers=bare.assign(fraud=np.where(odd, "bad", "fine")))
    with pytest.raises(UserError, match="Pass carriers="):
        model.sample(5, y=odd)


def test_a_spread_gives_rows_the_kinds_range_and_leaves_other_columns_alone():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(6000, 3)), columns=list("abc"))
    preprocessor, cells = Preprocessor.fit(frame), frame.to_numpy()
    marginals = fit_marginals(preprocessor.columns, cells)
    spread = Spread.fit(0, cells[np.abs(cells[:, 0] - 1) < 0.2], preprocessor.columns, marginals, random)
    moved = spread.move(cells, 0, 1, preprocessor.columns, marginals, random)
    assert np.abs(moved[:, 0] - 1).max() < 0.25
    assert np.array_equal(moved[:, 1:], cells[:, 1:])


def test_a_reviewed_sampler_samples_a_kind_that_a_rule_added(model, claims_file):
    stored = model.model_
    part = TableDataModule(TableSettings(path=str(claims_file), label="fraud", id="claim")).prepare().train
    part, rule = replace(part, preprocessor=stored.preprocessor), "noise0 > 1.5 AND zip = '90210'"
    first = stored.kinds.listed[0]
    kinds = replace(stored.kinds, listed=[first, Kind(7, rule=rule, added_rules=[rule], share=0.1)])
    sampler = stored.sampler.reviewed(replace(stored, kinds=kinds), part, [7], 0)
    assert [spread.kind for spread in sampler.spreads] == [first.number, 7]
    edited = replace(stored, kinds=kinds, sampler=sampler)
    made = pd.concat(sample_frames(edited, steering(edited, SynthesisSettings()), 300, Knobs(7), 0))
    assert ((made["noise0"] > 1.5) & (made["zip"] == "90210") & (made["module"] == 7)).all()


def test_a_row_that_stands_for_many_counts_as_many(claims_file):
    part = TableDataModule(TableSettings(path=str(claims_file), label="fraud", id="claim")).prepare().train
    night = part.table.features["hour"].to_numpy() < 6
    weighted = replace(part, table=replace(part.table, weights=np.where(night, 4.0, 1.0)))
    share = night[part.rows] @ weighted.weights / weighted.weights.sum()
    assert np.mean(population(weighted, 5000, 0).cells[:, 1] < 6) == pytest.approx(share, abs=0.04)
