"""The HH-SAE: a linear context, atoms on what it leaves, and motifs on the atoms."""

import inspect
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NamedTuple, Self, TypeVar

import torch
from torch import Tensor, nn

from hhsae_lightning.errors import UserError
from hhsae_lightning.model.activations import Firing
from hhsae_lightning.model.parts import bind, bind_subclass, is_storable, name_of, plain, refuse_imports
from hhsae_lightning.model.settings import Shape
from hhsae_lightning.model.sparse import SparseCode, combine
from hhsae_lightning.model.tiers import AtomTier, MotifTier

Module = TypeVar("Module", bound=nn.Module)


class Pass(NamedTuple):
    context: Tensor  # (batch, context_rank)
    background: Tensor  # (batch, n_features): the decoded context
    residual: Tensor  # (batch, n_features), with no gradient
    atoms: Firing
    motifs: Firing


class Output(NamedTuple):
    """A `Pass`, and the rows that it rebuilds."""

    context: Tensor
    background: Tensor
    residual: Tensor
    atoms: Firing
    motifs: Firing
    reconstruction: Tensor  # (batch, n_features)


class Network(nn.Module):
    """The three tiers. For another context, subclass it and override `context_and_background`.

    A stored subclass is rebuilt from its name, its shape and the keywords that it was given.
    """

    own_keywords: dict[str, Any]

    def __new__(cls, *_: Any, **keywords: Any) -> Self:
        network = super().__new__(cls)
        network.own_keywords = {k: v for k, v in keywords.items() if k not in ("shape", "seed", "allow_import")}
        return network

    def __init__(self, shape: Shape, seed: int = 0, allow_import: bool = False) -> None:
        """An activation from outside the package needs `allow_import`, since a shape may come from a file."""
        super().__init__()
        if not allow_import:
            refuse_imports(shape.activation)
        activation = bind(shape.activation, "model.activation")
        self.shape = shape
        generator = torch.Generator().manual_seed(seed)
        basis = torch.randn(shape.context_rank, shape.n_features, generator=generator)
        basis /= max(shape.n_features, shape.context_rank) ** 0.5
        self.context_encoder = nn.Parameter(basis.clone())  # (context_rank, n_features)
        self.context_decoder = nn.Parameter(basis.clone())
        self.atoms = AtomTier(shape.n_features, shape.n_atoms, shape.k_atoms, activation, generator)
        self.motifs = MotifTier(shape.n_atoms, shape.n_motifs, shape.k_motifs, activation, generator)

    def fix_context(self, basis: Tensor) -> None:
        """Make the context a fixed projection on orthonormal `basis` (context_rank, n_features)."""
        for weight in (self.context_encoder, self.context_decoder):
            weight.requires_grad_(False).copy_(basis)

    def context_and_background(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Scaled rows (batch, n_features) -> their context (batch, context_rank), and the rows that it decodes to."""
        context = x @ self.context_encoder.T
        return context, context @ self.context_decoder

    def forward(self, x: Tensor) -> Pass:
        """Split scaled rows (batch, n_features) into the three tiers."""
        context, background = self.context_and_background(x)
        residual = x - background.detach()
        atoms = self.atoms(residual)
        # Motifs explain the atoms; they must not bend them to be easier to explain.
        motifs = self.motifs(SparseCode(atoms.values.detach(), atoms.indices))
        return Pass(context, background, residual, atoms, motifs)

    def rebuild(self, x: Tensor, top_down: float = 0.0) -> Output:
        """`forward`, and back to rows. `top_down` is the share of the denoised atoms in them."""
        out: Pass = self(x)
        rebuilt = combine(out.atoms.code, self.atoms.decoder)
        if top_down and self.shape.n_motifs:
            denoised = combine(out.motifs.code, self.motifs.decoder) @ self.atoms.decoder
            rebuilt = torch.lerp(rebuilt, denoised.to(rebuilt.dtype), top_down)
        return Output(*out, out.background + rebuilt)

    def decoders(self) -> list[nn.Parameter]:
        """The weights whose rows keep unit norm, or the L1 terms could be dodged by rescaling."""
        return [self.atoms.decoder, self.motifs.decoder]

    @torch.no_grad()
    def clamp_motifs(self) -> None:
        """Set the negative weights of the motifs' decoder to zero. A motif with none left gets equal weights."""
        decoder = self.motifs.decoder
        if decoder.requires_grad:
            decoder.clamp_(min=0).add_(decoder.sum(1, keepdim=True) == 0)

    @torch.no_grad()
    def normalize(self) -> None:
        """Rescale the decoders' rows to unit norm."""
        for decoder in self.decoders():
            if decoder.requires_grad:
                decoder.div_(decoder.norm(dim=1, keepdim=True))


def build_network(shape: Shape, spec: Any = None, seed: int = 0, allow_import: bool = False) -> Network:
    """An untrained network of the class that `spec` names, or the plain one for None."""
    if not allow_import:
        refuse_imports(spec)
    factory = bind_subclass(spec or Network, "model.network", Network)
    accepted = inspect.signature(factory).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values())
    offered = {"seed": seed, "allow_import": allow_import}
    return factory(shape, **{name: value for name, value in offered.items() if takes_any or name in accepted})


def with_weights(module: Module, weights: Mapping[str, Any]) -> Module:
    """`module`, frozen, with the arrays of a state dict."""
    module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return module.eval().requires_grad_(False)


def spec_of(network: Network) -> dict[str, Any] | None:
    """The `spec` from which `build_network` makes a network of this class."""
    return None if type(network) is Network else {"_target_": name_of(type(network)), **plain(network.own_keywords)}


@torch.no_grad()
def check_subclass(network: Network) -> None:
    """Refuse a subclass that the later stages cannot use, or that would be another network after a save and a load."""
    spec, name = spec_of(network), type(network).__name__
    if spec is None:
        return
    if "<locals>" in spec["_target_"]:
        raise UserError(f"{name} is stored by its name, so define it at the top level of a file, not in a function.")
    if not is_storable(spec):
        raise UserError(f"{name} is stored with its keywords, so they must be numbers, text, lists or dicts.")
    network = deepcopy(network).to("cpu", torch.float32).eval()
    x = torch.randn(32, network.shape.n_features, generator=torch.Generator().manual_seed(0))
    out = network(x)
    if not isinstance(out, Pass) or out.residual.shape != x.shape:
        raise UserError(f"{name}.forward must return a Pass, whose residual has the shape of the rows.")
    if not torch.allclose(network(x[:8]).residual, out.residual[:8], atol=1e-3, rtol=1e-3):
        raise UserError(f"In eval mode, {name} must give a row the same residual each time, whatever its batch holds.")
    try:
        with torch.random.fork_rng(devices=[]):
            loaded = build_network(network.shape, spec, allow_import=True).eval()
        loaded.load_state_dict(network.state_dict())
        again = loaded(x)
        torch.testing.assert_close((again.residual, again.atoms.code), (out.residual, out.atoms.code))
    except (TypeError, RuntimeError, AssertionError) as error:
        raise UserError(
            f"{name} cannot be stored: {name}(shape) with the same keywords and state_dict is another network "
            f"({' '.join(str(error).split())[:200]}). Pass its own arguments as keywords, make its layers in "
            "__init__, and keep every tensor in a parameter or a buffer."
        ) from error
