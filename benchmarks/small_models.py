"""Small models in plain PyTorch, which know nothing of nonlin."""

import math

import torch
from torch import nn
from torch.nn import functional


class RMSNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.weight


class Block(nn.Module):
    def __init__(self, width, heads, dropout):
        super().__init__()
        self.heads, self.drop = heads, nn.Dropout(dropout)
        self.norm1, self.norm2 = RMSNorm(width), RMSNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.gate, self.up = (nn.Linear(width, 2 * width, bias=False) for _ in range(2))
        self.down = nn.Linear(2 * width, width, bias=False)

    def forward(self, x, mask):
        batch, tokens, width = x.shape
        qkv = self.qkv(self.norm1(x)).view(batch, tokens, 3, self.heads, -1)
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        scores = q @ k.transpose(-2, -1) / math.sqrt(q.shape[-1])
        weights = self.drop(scores.masked_fill(mask, -math.inf).softmax(-1))
        x = x + self.drop(self.out((weights @ v).transpose(1, 2).reshape(batch, tokens, width)))
        h = self.norm2(x)
        return x + self.drop(self.down(functional.silu(self.gate(h)) * self.up(h)))


class Decoder(nn.Module):
    def __init__(self, dropout=0.0, width=64, layers=2, heads=4, words=128, longest=256):
        super().__init__()
        self.words, self.places = nn.Embedding(words, width), nn.Embedding(longest, width)
        self.blocks = nn.ModuleList(Block(width, heads, dropout) for _ in range(layers))
        self.norm, self.head = RMSNorm(width), nn.Linear(width, words)
        self.register_buffer("future", torch.ones(longest, longest, dtype=torch.bool).triu(1))

    def forward(self, ids):
        tokens = ids.shape[1]
        x = self.words(ids) + self.places.weight[:tokens]
        for block in self.blocks:
            x = block(x, self.future[:tokens, :tokens])
        return self.head(self.norm(x))


class Snake(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return x + torch.sin(self.alpha * x) ** 2 / self.alpha


def coordinate_network(activation, width=64, depth=4, inputs=2, outputs=3):
    """`activation` takes the width and gives a module."""
    sizes = [inputs, *[width] * (depth - 1)]
    hidden = [module for size in sizes for module in (nn.Linear(size, width), activation(width))]
    return nn.Sequential(*hidden, nn.Linear(width, outputs))
