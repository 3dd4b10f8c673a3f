"""TabDiff's network: a token per column, a transformer on each side of a wide MLP."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

TOKEN = 4


class Layer(nn.Module):
    """Single-head attention with no output projection, then a feed-forward; both residual."""

    def __init__(self, feed_forward: int, first: bool) -> None:
        super().__init__()
        self.norm = nn.Identity() if first else nn.LayerNorm(TOKEN)
        self.query_key_value = nn.Linear(TOKEN, 3 * TOKEN)
        hidden = feed_forward * TOKEN
        self.feed = nn.Sequential(nn.LayerNorm(TOKEN), nn.Linear(TOKEN, hidden), nn.ReLU(), nn.Linear(hidden, TOKEN))

    def forward(self, tokens: Tensor) -> Tensor:
        """(batch, columns, TOKEN) -> the same shape."""
        query, key, value = self.query_key_value(self.norm(tokens)).unsqueeze(1).chunk(3, dim=-1)
        tokens = tokens + F.scaled_dot_product_attention(query, key, value).squeeze(1)
        return tokens + self.feed(tokens)


class Denoiser(nn.Module):
    """Categories are one-hot over `max(sizes) + 1` places. The last place is MASK, for every column."""

    def __init__(self, n_numbers: int, sizes: list[int], width: int, layers: int, feed_forward: int) -> None:
        super().__init__()

        def uniform(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(*shape, TOKEN).uniform_(-(TOKEN**-0.5), TOKEN**-0.5))

        def transformer() -> nn.Sequential:
            return nn.Sequential(*(Layer(feed_forward, first=layer == 0) for layer in range(layers)))

        columns, most = n_numbers + len(sizes), max(sizes)
        self.number_in = uniform(n_numbers)
        self.category_in = uniform(len(sizes), most + 1)
        self.bias = uniform(columns)
        self.encoder, self.decoder = transformer(), transformer()
        self.project = nn.Linear(columns * TOKEN, width)
        self.time = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
        self.mlp = nn.Sequential(
            nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, 2 * width), nn.SiLU(),
            nn.Linear(2 * width, width), nn.SiLU(), nn.Linear(width, columns * TOKEN),
        )  # fmt: skip
        self.number_out, self.category_out = uniform(n_numbers), uniform(len(sizes), most)
        self.category_bias = nn.Parameter(torch.zeros(len(sizes), most))
        self.frequencies = nn.Buffer(10_000 ** (-2 * torch.arange(width // 2) / width))
        self.unused = nn.Buffer(torch.arange(most) >= torch.tensor(sizes)[:, None])

    def forward(self, numbers: Tensor, one_hot: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, n), (batch, c, most + 1) and (batch or 1, 1) -> F (batch, n) and logits (batch, c, most)."""
        n = numbers.shape[1]
        tokens = [numbers.unsqueeze(2) * self.number_in, torch.einsum("bck,ckd->bcd", one_hot, self.category_in)]
        hidden = self.project(self.encoder(torch.cat(tokens, 1) + self.bias).flatten(1))
        angles = time * self.frequencies
        hidden = hidden + self.time(torch.cat([angles.sin(), angles.cos()], 1))
        out = self.decoder(self.mlp(hidden).unflatten(1, (-1, TOKEN)))
        logits = torch.einsum("bcd,ckd->bck", out[:, n:], self.category_out) + self.category_bias
        return (out[:, :n] * self.number_out).sum(2), logits.masked_fill(self.unused, -1e4)
