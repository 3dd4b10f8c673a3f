from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn.metrics import adjusted_rand_score
from support import FORMULA, SCRIPT, claims

from hhsae_lightning.discovery.cofiring import affinity
from hhsae_lightning.discovery.confirmation import confirm, stability
from hhsae_lightning.discovery.settings import DiscoverySettings
from hhsae_lightning.discovery.stage import find_kinds


def agreement(planted, modules):
    model, data, truth = planted
    cases = data.test.select(data.test.y == 1)
    return adjusted_rand_score(truth.subtype[cases.rows], modules.assign_part(model.fitted, cases))


def test_modules_match_planted_subtypes(planted):
    assert agreement(planted, planted[0].kinds) >= 0.9


@pytest.mark.parametrize("changes", [{"method": "spectral", "n_modules": 10}, {"membership": "activation"}], ids=str)
def test_the_papers_choices_find_them_too(planted, changes):
    assert agreement(planted, find_kinds(planted[0].fitted, planted[1], DiscoverySettings(**changes), 0)) >= 0.6


@pytest.mark.parametrize("cohort", ["x0 > 1e9", "x0 > -1e9"])
def test_an_empty_or_total_cohort_has_no_module(planted, cohort):
    assert find_kinds(planted[0].fitted, planted[1], replace(DiscoverySettings(), cohort=cohort), 0).listed == []


def test_affinity_is_zero_for_motifs_that_never_meet():
    found = affinity(sparse.csr_matrix([[1.0, 2, 0], [1, 2, 0], [0, 0, 5]]))
    assert found.ravel().tolist() == pytest.approx([0, 1, 0, 1, 0, 0, 0, 0, 0])


def test_confirmation_is_a_corrected_exact_test_on_one_row_per_group():
    member = np.repeat([0, 1, -1], [20, 20, 160])
    y = np.r_[[1] * 8, [0] * 12, [1] * 2, [0] * 18, [1] * 10, [0] * 150]
    table = confirm(member, y, np.arange(200), 2)
    assert table["lift"].tolist() == pytest.approx([4, 1])
    assert table["p_adjusted"][0] == pytest.approx(2 * stats.fisher_exact([[8, 12], [12, 168]], "greater").pvalue)
    assert table["confirmed"].tolist() == [True, False]
    repeated = confirm(member.repeat(5), y.repeat(5), np.arange(200).repeat(5), 2)
    pd.testing.assert_frame_equal(repeated.iloc[:, :5], table.iloc[:, :5])


def test_stability_is_the_best_overlap_whatever_the_numbering():
    member = np.array([0, 0, 1, 1, -1])
    assert stability(member, [np.array([1, 1, 0, -1, -1]), np.full(5, -1)], 2).tolist() == [0.5, 0.25]


def test_names_cards_and_evidence_speak_in_the_users_terms(model, claims_run):
    names = " | ".join(model.modules_["name"])
    assert all(words in names for words in ("amount high", f"{SCRIPT} high", f"shop = {FORMULA}"))
    rows = claims().query("fraud == 1")
    card = pd.read_csv(claims_run / "tables/module_features.csv").query("column == 'amount'").iloc[0]
    assert float(card["background"]) == pytest.approx(np.exp(5), rel=0.1)
    assert float(card["typical"]) > 4 * float(card["background"])
    chain = model.evidence(rows)
    assert chain["row"].nunique() > 0.9 * len(rows)
    hours = chain[chain["column"] == "hour"]
    assert len(hours)
    assert hours["evidence"].tolist() == [f"hour = {rows['hour'].iloc[row]}" for row in hours["row"]]
    codes = model.encode(rows)
    assert np.allclose(codes.atoms.toarray()[chain["row"], chain["atom"]], chain["atom_activation"])
