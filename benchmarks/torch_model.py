"""The world model's imagination in PyTorch, written from the method and given the same weights.

It has fused projections, fused attention and a key-value ring that is written in place. `frame` decodes as
we do. `slot` decodes as an autoregressive model must: the same work, in 17 passes.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tokwm_jax.core.types import Tree
from tokwm_jax.models.config import NetworksConfig
from tokwm_jax.nets import positions


def tensor(array: Any, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.tensor(np.asarray(array, np.float32)).to(dtype).contiguous()


def _weight(array: Any, dtype: torch.dtype = torch.float32) -> nn.Parameter:
    return nn.Parameter(tensor(array, dtype), requires_grad=False)


class Linear(nn.Module):
    """One or more dense layers side by side."""

    def __init__(self, dtype: torch.dtype, *layers: Tree) -> None:
        super().__init__()
        self.weight = _weight(np.concatenate([layer["kernel"].T for layer in layers]), dtype)
        self.bias = _weight(np.concatenate([layer["bias"] for layer in layers]), dtype)

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x.to(self.weight.dtype), self.weight, self.bias)


def _mlp(dtype: torch.dtype, first: Tree, second: Tree) -> nn.Module:
    return nn.Sequential(Linear(dtype, first), nn.GELU("tanh"), Linear(dtype, second))


def _head(dtype: torch.dtype, params: Tree) -> nn.Module:
    return _mlp(dtype, params["hidden"], params["output"])


def _norm(params: Tree) -> nn.Module:
    norm = nn.LayerNorm(len(params["scale"]), eps=1e-6)
    norm.weight, norm.bias = _weight(params["scale"]), _weight(params["bias"])
    return norm


class Block(nn.Module):
    keys: Tensor  # [B, heads, window x 17, head size]
    values: Tensor

    def __init__(self, params: Tree, ring: Tree, bias: np.ndarray | None, dtype: torch.dtype) -> None:
        super().__init__()
        self.bias = None if bias is None else _weight(bias, dtype)  # [heads, steps ago, slots, slots]
        self.attention_norm, self.mlp_norm = _norm(params["attention_norm"]), _norm(params["mlp_norm"])
        self.inputs = Linear(dtype, params["query"], params["key"], params["value"])
        self.output = Linear(dtype, params["output"])
        self.mlp = _mlp(dtype, params["expand"], params["contract"])
        self.register_buffer("keys", tensor(ring[0], dtype))
        self.register_buffer("values", tensor(ring[1], dtype))

    def forward(
        self, x: Tensor, cos: Tensor, sin: Tensor, places: Tensor, mask: Tensor, ago: Tensor
    ) -> Tensor:
        if self.bias is not None:
            count, ring = self.bias.shape[-1], torch.arange(len(ago), device=x.device)
            bias = self.bias[:, ago, (places % count)[:, None], ring % count]
            mask = torch.where(mask, bias, -math.inf)
        parts = self.inputs(self.attention_norm(x)).unflatten(-1, (3, self.keys.shape[1], -1))
        parts = parts.permute(2, 0, 3, 1, 4)
        a, b = parts[:2].chunk(2, -1)
        query, key = torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(parts.dtype)
        self.keys[:, :, places], self.values[:, :, places] = key, parts[2]
        attended = functional.scaled_dot_product_attention(query, self.keys, self.values, mask)
        x = x + self.output(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(self.mlp_norm(x))


def draw(logits: Tensor, uniform: Tensor) -> Tensor:
    below = logits.softmax(-1).cumsum(-1) <= uniform[..., None]
    return below.sum(-1).clamp(max=logits.shape[-1] - 1)


class WorldModel(nn.Module):
    def __init__(self, config: NetworksConfig, params: Tree, rings: Tree, dtype: torch.dtype) -> None:
        super().__init__()
        self.config, trunk, task = config, params["trunk"], params["conditioner"]
        self.ids, self.task_tokens = _weight(task["ids"]["embedding"]), _weight(task["tokens"]["embedding"])
        self.infer, self.scale, self.shift = (
            _head(torch.float32, task[name]) for name in ("infer", "scale", "shift")
        )
        self.tokens, self.actions = (
            _weight(trunk["tokens"]["embedding"]),
            _weight(trunk["actions"]["embedding"]),
        )
        self.slots, self.count = _weight(trunk["slots"]), len(trunk["slots"])

        def bias(layer: int) -> np.ndarray | None:
            if not config.model.relative_bias:
                return None
            side, table = math.isqrt(self.count - 1), np.asarray(trunk["stack"][f"bias{layer}"]["table"])
            return positions.GAIN * table[:, :, positions.relations((side, side), self.count)]

        self.blocks = nn.ModuleList(
            Block(trunk["stack"][f"block{layer}"], ring, bias(layer), dtype)
            for layer, ring in enumerate(rings)
        )
        self.norm = _norm(trunk["stack"]["norm"])
        self.token_head = Linear(dtype, params["token_head"]["logits"])
        self.stay = Linear(dtype, params["token_head"]["stay"]) if config.model.copy_logit else None
        self.reward, self.done = _head(dtype, params["reward_head"]), _head(dtype, params["done_head"])

    def embed(self, history: Tensor, first: Tensor, game: Tensor, known: Tensor, action: Tensor) -> Tensor:
        """The newest frame of `history` and the action, after Eq. 2 and 3: [B, 17, D]."""
        episode = first.cumsum(1)
        seen = (episode == episode[:, -1:]).float()[..., None]
        frames = functional.embedding(history, self.task_tokens).sum(2)
        share = known[:, None] * self.config.conditioner.id_share
        task = share * self.ids[game] + (1 - share) * self.infer((frames * seen).sum(1) / seen.sum(1))
        scale, shift = 1 + self.scale(task)[:, None], self.shift(task)[:, None]
        frame, chosen = scale * self.tokens[history[:, -1]] + shift, self.actions[action][:, None]
        if self.config.conditioner.film_actions:
            chosen = scale * chosen + shift
        if self.config.model.action_everywhere:
            frame = frame + chosen
        return torch.cat([frame, chosen], 1) + self.slots

    def _stack(self, x: Tensor, slots: Tensor, time: Tensor, age: Tensor) -> Tensor:
        """`x` holds those slots of step `time`. They see their step up to the last of them, and the past."""
        window, half = self.config.model.window, x.shape[-1] // self.config.model.heads // 2
        angle = time * (torch.arange(half, device=x.device) % window) % (2 * window) * (math.pi / window)
        ring = torch.arange(window * self.count, device=x.device)
        ago = (time - ring // self.count) % window
        mask = (ago <= age[:, None]) & ((ago > 0) | (ring % self.count <= slots[-1]))
        places = time % window * self.count + slots
        for block in self.blocks:
            x = block(x, angle.cos(), angle.sin(), places, mask[:, None, None], ago)
        return self.norm(x)

    def _logits(self, x: Tensor, tokens: Tensor) -> Tensor:
        logits = self.token_head(x).float()
        return (
            logits if self.stay is None else logits.scatter_add(-1, tokens[..., None], self.stay(x).float())
        )

    def outcome(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.reward(x)[:, 0].float(), self.done(x)[:, 0].float() - 3

    def frame(self, x: Tensor, tokens: Tensor, time: Tensor, age: Tensor) -> tuple[Tensor, Tensor]:
        """All 16 tokens' logits in one pass, and the action slot's output."""
        x = self._stack(x, torch.arange(self.count, device=x.device), time, age)
        return self._logits(x[:, :-1], tokens), x[:, -1]

    def slot(
        self, x: Tensor, token: Tensor, slot: Tensor, time: Tensor, age: Tensor, uniform: Tensor
    ) -> tuple[Tensor, Tensor]:
        """One pass for one slot: the token that it draws [B, 1], and its output."""
        x = self._stack(x, slot, time, age)
        return draw(self._logits(x, token), uniform), x[:, 0]
