"""The trained autoencoder in the form that is tuned: each atom gets a threshold, and fresh atoms join them."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from hhsae_lightning.data.rows import Rows
from hhsae_lightning.model.activations import BatchTopK, GatedTopK, JumpReLU, TopK
from hhsae_lightning.model.autoencoder import Autoencoder, unit
from hhsae_lightning.model.settings import ModelSettings
from hhsae_lightning.model.tuned import TunedNetwork
from hhsae_lightning.risk.settings import RiskSettings

SEEN_ROWS = 4000  # enough to tell how often an atom fires
FEWEST_FIRINGS = 0.005
FRESH_SHARE = 0.75  # of `risk.n_atoms`: how many atoms start at random, to draw thresholds and corners
FRESH_LENGTH = 0.5  # of a fresh atom's encoder
MOST_KNOTS = 32  # of one feature
STEP = 0.004  # half the width of the steepest ramp, in a feature's units: far above what rounding can move


def thresholds(autoencoder: Autoencoder, x: np.ndarray) -> np.ndarray:
    """An atom fires by beating the others. This is the fixed threshold (n_atoms,) that it passes as often in `x`."""
    shares = np.maximum(autoencoder.atom_codes(x).getnnz(0) / len(x), FEWEST_FIRINGS)
    drives = np.sort(autoencoder.residual(x) @ autoencoder.weights["atoms.encoder"].T, axis=0)
    return drives[((1 - shares) * (len(x) - 1)).astype(int), np.arange(len(shares))]


def with_thresholds(
    autoencoder: Autoencoder, x: np.ndarray, ramps: np.ndarray, keep_activation: bool = False
) -> TunedNetwork:
    """The autoencoder's atoms, which do not yet read the `ramps` (n_ramps, 3), and give no risk and no motif."""
    tier, encoder = autoencoder.module.atoms, autoencoder.weights["atoms.encoder"]
    unread, is_linear = np.zeros((len(encoder), len(ramps))), autoencoder.spec is None
    weights = np.c_[autoencoder.through_residual(encoder), unread] if is_linear else np.c_[encoder, unread, -encoder]
    is_own = keep_activation and type(tier.activation) not in (GatedTopK, TopK, JumpReLU, BatchTopK)
    return TunedNetwork(
        autoencoder,
        ramps[:, 0].astype(np.int64),
        ramps[:, 1],
        ramps[:, 2],
        encoder=weights,
        bias=tier.gate_bias.numpy() if is_own else -thresholds(autoencoder, x[:: len(x) // SEEN_ROWS + 1]),
        decoder=autoencoder.atom_decoder,
        baseline=np.zeros(1),
        curves=np.zeros(weights.shape[1]),
        head=np.zeros(len(weights)),
        motif_weights=np.zeros((0, len(weights))),
        motif_bias=np.zeros(0),
        k=tier.k if is_own and isinstance(tier.activation, TopK) else None,
        activation=tier.activation if is_own else None,
        context=not is_linear,
    )


def dense_atoms(network: TunedNetwork, x: np.ndarray) -> np.ndarray:
    """(rows, n_atoms), for a few rows."""
    return np.concatenate([out.atoms for out in network.batches(x)])


def by_signal(network: TunedNetwork, train: Rows) -> np.ndarray:
    """The atoms (n_atoms,), from the one that tells cases from other rows best to the one that does so worst."""
    everyone, cases = (dense_atoms(network, x[:: len(x) // SEEN_ROWS + 1]) for x in (train.x, train.x[train.cases]))
    return np.argsort(-np.abs(cases.mean(0) - everyone.mean(0)) / (everyone.std(0) + 1e-6), kind="stable")


def spare_atoms(network: TunedNetwork, x: np.ndarray) -> np.ndarray:
    """The atoms that can change without moving the risk, from the one that rebuilds least of `x` to the most."""
    energy = np.square(dense_atoms(network, x)).sum(0) * np.square(network.decoder).sum(1)
    spare = np.flatnonzero((network.head == 0) & network.atoms_are_independent)
    return spare[np.argsort(energy[spare], kind="stable")]


def restarted(network: TunedNetwork, atoms: np.ndarray, random: np.random.Generator) -> TunedNetwork:
    """With the `atoms` pointing in random directions. A number past the last atom's adds one to the dictionary."""
    n_features, added = network.decoder.shape[1], max(atoms.max(initial=0) + 1 - len(network.bias), 0)
    encoder, bias, decoder, head, motifs = (
        np.r_[weights, np.zeros((added, *weights.shape[1:]))]
        for weights in (network.encoder, network.bias, network.decoder, network.head, network.motif_weights.T)
    )
    directions = unit(random.normal(size=(len(atoms), n_features)))
    encoder[atoms], bias[atoms], decoder[atoms] = 0, 0, 0
    encoder[atoms, :n_features] = FRESH_LENGTH * directions
    return replace(network, encoder=encoder, bias=bias, decoder=decoder, head=head, motif_weights=motifs.T)


def starting_network(
    autoencoder: Autoencoder,
    train: Rows,
    ramps: np.ndarray,
    settings: RiskSettings,
    model: ModelSettings | None,
    random: np.random.Generator,
) -> TunedNetwork:
    """The whole autoencoder, within the sizes that `model` gives. With None, a small copy that only gives the risk."""
    network, k = with_thresholds(autoencoder, train.x, ramps, keep_activation=model is not None), settings.k_atoms
    if model is None:
        network = network.only(by_signal(network, train)[: settings.n_atoms])
    else:
        k = k or model.k_atoms
    width, fresh = len(network.bias), round(FRESH_SHARE * settings.n_atoms)
    if network.activation is not None or (model is not None and model.n_atoms):  # the width is fixed
        atoms = by_signal(network, train)[::-1][: min(fresh, width // 2)].copy()
    else:
        atoms, width = width + np.arange(fresh), width + fresh
    network = restarted(network, atoms if settings.network else np.arange(width), random)
    return replace(network, k=k and min(k, width), n_motifs=model.n_motifs if model else None)


def knots_of(cuts: np.ndarray, gains: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` knots, dense where the gain is. A cut with much gain gets one on either side: a step."""
    sides, gains = np.r_[cuts - STEP, cuts + STEP], np.r_[gains, gains]
    order = np.argsort(sides)
    reached = gains[order].cumsum() / gains.sum()
    return sides[order][np.searchsorted(reached, (np.arange(count) + 0.5) / count)]


def choose_ramps(splits: np.ndarray, x: np.ndarray, count: int) -> np.ndarray:
    """The feature, start and end (n_ramps, 3) of each ramp. `splits` is as `Trees.splits` gives it.

    There are about `count` knots, which the features share by the root of their gain.
    """
    features, cuts, gains = splits.T
    low, high = x.min(0), x.max(0)
    is_flag = ((x == low) | (x == high)).all(0)  # its one weight says all that can be said
    claims = np.sqrt(np.bincount(features.astype(int), gains, x.shape[1])) * ~is_flag
    allowed = np.minimum(count * claims / max(claims.sum(), 1e-12), MOST_KNOTS).round().astype(int)
    lines: list[tuple[float, float, float]] = []
    for feature in np.flatnonzero(allowed).tolist():
        inner = knots_of(cuts[features == feature], gains[features == feature], allowed[feature])
        knots = np.unique(np.r_[low[feature], inner, high[feature]])
        lines += [(feature, start, end) for start, end in pairwise(knots) if end - start > STEP]
    return np.array(lines, float).reshape(-1, 3)
