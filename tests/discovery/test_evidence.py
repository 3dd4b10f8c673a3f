"""One network gives the risk and the kinds, and its chain of evidence is that computation. Rows are SIMULATED."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from support import claims, results

from experiments.shifted import shifted
from hhsae_lightning import HHSAE, Activation, HHSAEClassifier, Network
from hhsae_lightning.errors import UserError
from hhsae_lightning.model.tuned import TunedNetwork
from hhsae_lightning.pipeline.score import score_cells
from hhsae_lightning.risk.reasons import Attribution

ROWS = claims(1500, seed=1)
FRAME, KIND = shifted([80, 60], 0, rows=1200)
BRIEFLY = {"epochs": 1, "epoch_steps": 20}


@pytest.fixture(scope="module")
def lines(model):
    return model.explain(ROWS).query("module.notna()")


def test_the_risk_and_the_kinds_come_from_one_dictionary_with_no_negative_motif(model):
    whole = model.model_
    assert whole.risk is whole.network
    assert (whole.risk.motif_weights >= 0).all()
    terms, atoms = model.contributions(ROWS).query("term.str.startswith('risk atom')"), model.encode(ROWS).atoms
    numbers = terms["term"].str.split().str[-1].astype(int).to_numpy()
    assert_allclose(terms["contribution"], atoms.toarray()[terms["row"], numbers] * whole.risk.head[numbers], 1e-5)


def test_the_atoms_parts_and_the_bias_sum_to_the_motif_that_encode_gives(model, lines):
    chain = model.evidence(ROWS).query("module.notna()")
    rows = chain.drop_duplicates(["row", "atom"]).groupby("row")
    assert list(rows.groups) == lines.index.tolist()
    encoded = model.encode(ROWS).motifs.toarray()[lines.index, rows["motif"].first()]
    assert_allclose(rows["atom_part"].sum() + rows["motif_bias"].first(), encoded, rtol=1e-5)
    assert_allclose(rows["motif_activation"].first(), encoded, rtol=1e-5)


def test_a_columns_weight_is_its_part_in_the_motif_and_ranks_the_evidence(model, lines):
    network, preprocessor = model.model_.network, model.model_.preprocessor
    chain, attribution = model.evidence(ROWS).query("module.notna()"), Attribution(network, preprocessor)
    motifs = chain.groupby("row")["motif"].first().to_numpy().copy()
    out = network(network.inputs(preprocessor.transform(ROWS.loc[lines.index])))
    parts = attribution.parts(out, network.motif_weights[motifs])
    assert_allclose(parts.sum(1), (out.motifs - attribution.average.motifs)[range(len(motifs)), motifs], atol=1e-9)
    weights = chain.groupby(["row", "column", "evidence"], as_index=False)["weight"].sum()
    assert weights["column"].nunique() >= 4
    by_name = pd.DataFrame(parts, lines.index, [column.name for column in preprocessor.columns]).stack()
    assert_allclose(weights["weight"], by_name[pd.MultiIndex.from_frame(weights[["row", "column"]])], atol=1e-9)
    first = weights[weights["evidence"] == lines["evidence"].str.split("; ").str[0][weights["row"]].to_numpy()]
    assert_allclose(first["weight"], weights.groupby("row")["weight"].max(), atol=1e-6)


def test_scoring_takes_each_row_through_the_network_once(model, monkeypatch):
    counted, gates = [], TunedNetwork.gates
    monkeypatch.setattr(TunedNetwork, "gates", lambda self, inputs: counted.append(len(inputs)) or gates(self, inputs))
    score_cells(model.model_, model.model_.preprocessor.read(ROWS))
    assert sum(counted) == len(ROWS) + 1  # and the average row


def test_each_phase_has_its_curves(claims_run):
    phases = pd.read_csv(claims_run / "tables/training.csv").groupby("phase", sort=False)
    assert list(phases["phase"].first()) == ["autoencoder", "risk", "motifs"]
    for phase, term in (("risk", "teacher"), ("motifs", "clusters")):
        curve = phases.get_group(phase)[f"{phase}/{term}"]
        assert curve.iloc[-1] < curve.iloc[0]


def test_making_the_evidence_typical_takes_a_row_out_of_its_kind(model, lines):
    whole, rows = model.model_, ROWS.loc[lines.index]
    preprocessor = whole.preprocessor
    named = np.array(
        [lines["evidence"].str.contains(f"{c.title} = ", regex=False) for c in preprocessor.columns], bool
    ).T
    member = whole.assign(np.where(named, preprocessor.usual, preprocessor.read(rows)))
    assert (member != lines["module"]).mean() > 0.9


def test_confidence_is_given_with_each_kind_and_falls_between_two(model, lines):
    found = model.explain(ROWS)
    assert (found["module_confidence"].notna() == found["module"].notna()).all()
    assert lines["module_confidence"].between(0.5, 1).all()
    assert lines["module_confidence"].median() > 0.95 > lines["module_confidence"].min()


def test_profiles_list_atoms_that_fire_in_their_kind_and_turning_one_raises_it(model, claims_run):
    listed = pd.read_csv(claims_run / "tables/profiles.csv").drop_duplicates(["module", "atom"])
    member, atoms = model.explain(ROWS)["module"].fillna(-1), model.encode(ROWS).atoms.toarray()
    assert (listed.groupby("module")["atom_share"].sum() > 0.7).tolist() == [True, True]
    for line in listed.itertuples():
        inside, elsewhere = ((atoms[(member == line.module) == side, line.atom] > 0).mean() for side in (True, False))
        assert (inside, elsewhere) == pytest.approx((line.fires_in_module, line.fires_elsewhere), abs=0.2)
        assert inside > max(0.2, 1.5 * elsewhere)
    for atom in listed.groupby("module")["atom"].first():
        turned = model.what_if(ROWS[:300], atoms={atom: 3.0})
        assert model.encode(turned).atoms[:, atom].mean() > 2 * atoms[:300, atom].mean()


def test_the_report_explains_the_cut_on_risk(claims_run):
    cut = results(claims_run)["metrics"]["modules/risk_cut"]
    members = pd.read_csv(claims_run / "tables/members.csv").dropna(subset="module")
    assert cut < members["risk"].min() < cut + 0.1
    assert f"under the cut of {cut:.4g}" in (claims_run / "report.html").read_text()


def quick(**model):
    return HHSAE(model=BRIEFLY | model, risk={"steps": 150}, random_state=0).fit(FRAME, KIND >= 0)


def test_sizes_that_a_user_gives_still_hold():
    model = quick(n_atoms=24, k_atoms=5, n_motifs=6, context_rank=2)
    codes = model.encode(FRAME)
    assert (codes.atoms.shape[1], codes.atoms.getnnz(1).max(), codes.motifs.shape[1]) == (24, 5, 6)
    assert model.transform(FRAME).shape[1] == len(model.get_feature_names_out()) == 32
    assert len(model.modules_) == 2


class Capped(Activation):
    def __init__(self, n_units, k):
        super().__init__(n_units, k)
        self.cap = torch.nn.Parameter(torch.tensor(1.5))

    def forward(self, gates):
        return torch.minimum(gates.relu(), self.cap.abs())


class Bent(Network):
    def context_and_background(self, x):
        context = torch.tanh(x @ self.context_encoder.T)
        return context, context @ self.context_decoder


@pytest.mark.slow
def test_a_users_activation_and_context_are_tuned_stored_and_not_exported(tmp_path):
    model = quick(activation=Capped, network=Bent)
    network, atoms = model.model_.network, model.encode(FRAME).atoms
    assert atoms.max() == pytest.approx(network.activation.cap.abs().item())
    assert network.activation.cap != network.autoencoder.module.atoms.activation.cap
    assert np.abs(model.encode(FRAME).context).max() <= 1
    model.save(tmp_path / "model")
    loaded = HHSAEClassifier.load(tmp_path / "model", allow_import=True)
    assert (loaded.encode(FRAME).atoms != atoms).nnz == 0
    pd.testing.assert_frame_equal(loaded.explain(FRAME), lines := model.explain(FRAME))
    assert pd.crosstab(KIND, lines["module"]).drop(index=-1).max(axis=1).sum() > 110
    with pytest.raises(UserError, match="Python code"):
        model.export(tmp_path / "model.sql", form="model")
    with pytest.raises(UserError, match="need a linear context"):
        HHSAE(model={"epochs": 1, "network": Bent}, discovery={"method": "leiden"}).fit(FRAME, KIND >= 0)
