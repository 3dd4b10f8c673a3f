import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from hhsae_lightning.synthesis.baselines import tabdiff

SHARES = torch.tensor([0.5, 0.3, 0.2])


def silent(logits):
    """A diffusion whose network gives F = 0 and constant logits."""
    torch.manual_seed(0)
    model = tabdiff.Diffusion(2, [2, 3], tabdiff.SMALL)
    model.denoiser.forward = lambda x, one_hot, time: (torch.zeros_like(x), logits.expand(len(x), 2, 3))
    return model.requires_grad_(False)


def test_schedules_rise_between_their_ends():
    model, t = silent(SHARES), torch.linspace(0, 1, 51)[:, None]
    assert model.sigma(t)[25, 0] == pytest.approx(1.2425, abs=1e-3)
    model.raw_rho += torch.tensor([-9.0, 4])
    model.raw_k += torch.tensor([7.0, 2])
    for values, ends in ((model.sigma(t), [0.002, 80]), (model.masked_share(t), [1e-5, 0.999])):
        assert (values.diff(dim=0) > 0).all()
        assert values[[0, -1]].T.flatten().tolist() == pytest.approx(ends * 2, rel=1e-4)


def test_losses_of_a_network_that_knows_nothing():
    numeric, categorical = silent(torch.zeros(3)).losses(torch.randn(400_000, 2), torch.randint(2, (400_000, 2)))
    assert float(numeric) == pytest.approx(1, abs=0.01)
    assert float(categorical) == pytest.approx(0.999 * math.log(3), rel=0.05)


def test_the_sampler_of_such_a_network_gives_a_normal_and_its_shares():
    numbers, codes = silent(SHARES.log()).sample(40_000, label=1, steps=50)
    assert float(numbers.mean()) == pytest.approx(0, abs=0.02)
    assert float(numbers.std()) == pytest.approx(1, abs=0.02)
    assert (codes[:, 0] == 1).all()
    assert (codes[:, 1].bincount() / 40_000).tolist() == pytest.approx(SHARES.tolist(), abs=0.01)


@pytest.mark.slow
def test_it_recovers_a_known_mixed_distribution_of_the_rare_class():
    random = np.random.default_rng(0)
    label = (random.random(4000) < 0.2).astype(int)
    colour = (random.random(4000) < np.where(label, 0.8, 0.2)).astype(int)
    numbers = np.c_[random.normal(3 * label, 1), random.normal(4 * colour, 0.5)]
    model = tabdiff.fit(numbers, np.c_[label, colour], replace(tabdiff.SMALL, width=128, epochs=100), seed=0)
    made, codes = model.sample(1500, label=1, seed=0)
    assert (made[:, 0].mean(), made[:, 0].std()) == pytest.approx((3, 1), abs=0.35)
    assert codes[:, 1].mean() == pytest.approx(0.8, abs=0.08)
    assert ((made[:, 1] > 2) == codes[:, 1]).mean() > 0.9


def test_the_published_preset_has_its_size_and_its_own_schedule():
    assert sum(w.numel() for w in tabdiff.Diffusion(25, [4] * 25, tabdiff.PUBLISHED).parameters()) == pytest.approx(
        11e6, rel=0.05
    )
    model = tabdiff.fit(
        np.zeros((40, 0)), np.tile([[0, 1], [1, 2]], (20, 1)), replace(tabdiff.PUBLISHED, width=16, epochs=4), seed=0
    )
    assert set(model.sample(200, label=0, seed=0)[1][:, 1]) <= {0, 1, 2}
