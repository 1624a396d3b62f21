"""Rollouts of the PyTorch model, in each form that could be its fastest, and its check on our logits."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
import torch._inductor.config
from torch import Tensor

from benchmarks import command, timing
from benchmarks.torch_model import WorldModel, draw, tensor
from benchmarks.workloads import Workloads
from tokwm_jax.core import devices
from tokwm_jax.core.errors import InputError, RunError
from tokwm_jax.core.types import Tree
from tokwm_jax.runs.flops import Product
from tokwm_jax.runs.steps import Program

TOLERANCE = {"float32": 2e-3, "bfloat16": 5e-2}  # of the logits' norm


class Rival:
    """Takes the arguments of `imagination.follow`."""

    def __init__(self, workloads: Workloads, arguments: Tree, compiled: bool = False) -> None:
        params, belief, actions, noise = arguments
        self.device = torch.device("cuda" if jax.default_backend() == "gpu" else "cpu")
        dtype = getattr(torch, devices.compute_dtype(workloads.config.precision).name)
        self.model = WorldModel(workloads.config, params, belief.state.rings, dtype).to(self.device).eval()
        integers = (*belief.history, belief.game, belief.known, belief.state.time, belief.state.age, actions)
        *self.start, self.actions = (tensor(x, torch.long).to(self.device) for x in integers)
        self.noise, self.indices = (
            tensor(noise).to(self.device),
            torch.arange(self.model.count, device=self.device),
        )

        def prepared(function: Callable[..., Any]) -> Callable[..., Any]:
            return torch.compile(function, fullgraph=True, dynamic=False) if compiled else function

        self._begin, self._frame = prepared(self._embed), prepared(self._whole_frame)
        self._slot, self._outcome = prepared(self.model.slot), prepared(self.model.outcome)

    def _embed(self, state: list[Tensor], action: Tensor) -> tuple[Tensor, Tensor]:
        history, first, game, known, _, age = state
        return self.model.embed(history, first, game, known, action), torch.where(
            first[:, -1] > 0, 0, age + 1
        )

    @staticmethod
    def _next(state: list[Tensor], tokens: Tensor, age: Tensor) -> list[Tensor]:
        history, first, game, known, time, _ = state
        history = torch.cat([history[:, 1:], tokens[:, None]], 1)
        return [
            history,
            torch.cat([first[:, 1:], torch.zeros_like(first[:, :1])], 1),
            game,
            known,
            time + 1,
            age,
        ]

    def _whole_frame(self, state: list[Tensor], action: Tensor, uniform: Tensor) -> Tree:
        x, age = self._embed(state, action)
        logits, last = self.model.frame(x, state[0][:, -1], state[4], age)
        tokens = draw(logits, uniform)
        return self._next(state, tokens, age), (tokens, *self.model.outcome(last)), logits

    @torch.no_grad()
    def one_pass(self, keep_logits: bool = False) -> list[Tree]:
        state, dream = self.start, []
        for action, uniform in zip(self.actions.unbind(1), self.noise.unbind(1), strict=True):
            state, outcome, logits = self._frame(state, action, uniform)
            dream.append((*outcome, logits) if keep_logits else outcome)
        return dream

    @torch.no_grad()
    def token_by_token(self) -> list[Tree]:
        """The weights were not made for this order, so only its time means anything."""
        state, dream = self.start, []
        for action, uniform in zip(self.actions.unbind(1), self.noise.unbind(1), strict=True):
            x, age = self._begin(state, action)
            drawn, present = [], state[0][:, -1].contiguous()
            for slot in range(count := self.model.count):
                own, token = slice(slot, slot + 1), slice(slot % (count - 1), slot % (count - 1) + 1)
                given = x[:, own], present[:, token], self.indices[own], state[4], age, uniform[:, token]
                token_drawn, last = self._slot(*given)
                drawn.append(token_drawn)
            tokens = torch.cat(drawn[:-1], 1)
            state = self._next(state, tokens, age)
            dream.append((tokens, *self._outcome(last)))
        return dream


def _on_gpu(rollout: Callable[[], Any], graphed: bool) -> Callable[[], None]:
    """As one CUDA graph, a rollout costs Python nothing."""
    if graphed:
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        with torch.cuda.stream(stream):
            rollout()
        torch.cuda.synchronize()
        with torch.cuda.graph(graph):
            rollout()

    def run() -> None:
        graph.replay() if graphed else rollout()
        torch.cuda.synchronize()

    return run


def logit_error(workloads: Workloads, arguments: Tree, rival: Rival) -> float:
    """How far a fresh rival's first token logits lie from ours, as a share of their norm."""
    networks = workloads.networks

    @jax.jit
    def logits(model: Tree, belief: Tree, actions: Tree) -> Tree:
        film = networks.see(model, belief.history.tokens, belief.history.first, belief.game, belief.known)
        tokens, first = belief.history.present
        return networks.predict(model, tokens, actions, first, film, belief.state)[0].token_logits[:, 0]

    model, belief, actions, _ = arguments
    ours = np.asarray(logits(model, belief, actions[:, :1]))
    theirs = rival.one_pass(keep_logits=True)[0][-1]
    return float(np.linalg.norm(theirs.cpu().numpy() - ours) / np.linalg.norm(ours))


def product_ratio(product: Product, dtype: Any) -> float:
    """XLA's rate on one matrix product over PyTorch's. On a CPU this decides most of the comparison, and
    which library is ahead depends on the processor."""
    gpu, limit = jax.default_backend() == "gpu", timing.Limit(product, dtype)
    x, kernel, back = (
        torch.randn(shape, dtype=getattr(torch, dtype.name), device="cuda" if gpu else "cpu")
        / shape[0] ** 0.5
        for shape in (product[1:3], product[2:], (product.columns, product.inner))
    )

    def chain() -> None:
        for _ in range(timing.CHAINED // 2):
            x @ kernel @ back

    seconds, limits = timing.in_turns({"torch": _on_gpu(chain, False) if gpu else chain}, limit, 3)
    return timing.spread(limits * seconds["torch"] / (timing.CHAINED * product.flops))["median"]


def prepare(
    workloads: Workloads, step: Program, token_by_token: bool = True
) -> tuple[dict[str, Callable[[], Any]], dict[str, Any]]:
    """Each form's rollout, and the facts of the check."""
    gpu = jax.default_backend() == "gpu"
    if gpu and not torch.cuda.is_available():
        raise InputError(
            "JAX has a GPU but this PyTorch has none; install its CUDA build, or pass --no-torch"
        )
    torch.set_float32_matmul_precision("highest")  # as ours
    torch._inductor.config.freezing = not gpu  # lets the compiler pack the weights once
    torch.compiler.reset()  # it would refuse to compile for a ninth shape
    runs, errors = {}, []
    for form, compiled in ("eager", False), ("compiled, CUDA graph" if gpu else "compiled", True):
        rival = Rival(workloads, step.arguments, compiled)
        command.note(f"Checking PyTorch, {form}")
        errors.append(logit_error(workloads, step.arguments, rival))
        if not errors[-1] < TOLERANCE[devices.compute_dtype(workloads.config.precision).name]:
            raise RunError(f"PyTorch's logits differ from ours by {errors[-1]:.1e} of their norm")
        orders = {"one pass": rival.one_pass} | (
            {"token by token": rival.token_by_token} if token_by_token else {}
        )
        for name, rollout in orders.items():
            runs[f"PyTorch {name}, {form}"] = _on_gpu(rollout, compiled) if gpu else rollout
    return runs, {"torch": torch.__version__, "logit_error": float(f"{max(errors):.2g}")}
