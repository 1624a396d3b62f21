"""The benchmarks' arithmetic and output. No test here depends on a time."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks import timing
from benchmarks.workloads import Workloads
from tests.helpers import python, tiny
from tokwm_jax.runs import flops
from tokwm_jax.runs.config import resolve


def test_flops_count_scans_convolutions_and_only_what_is_used():
    def function(x, kernel, image, filters):
        _unused = x @ kernel @ kernel
        y, _ = jax.lax.scan(lambda y, _: (y @ kernel, None), x, length=5)
        with jax.named_scope("elementwise"):
            y = y @ kernel
        return y, jax.lax.conv(image, filters, (1, 1), "VALID"), jnp.stack([x, x]) @ jnp.stack([kernel] * 2)

    work = flops.count(function, *map(np.ones, [(3, 4), (4, 4), (1, 2, 5, 5), (7, 2, 3, 3)]))
    assert work.flops == 5 * 96 + 2 * 9 * 18 * 7 + 2 * 96
    assert work.largest == (1, 9, 18, 7)


def test_the_paper_models_flops_by_hand():
    width, slots = 512, 17
    layer = slots * (12 * width**2 + 2 * 8 * slots * width)  # the dense layers, then scores and values
    heads = 16 * width * 512 + 2 * (width**2 + width)
    task = 6 * width**2 + 4 * width  # three MLPs, and the mean over four frames
    work = Workloads(resolve("paper")).work("model_alone", 2)
    assert work.flops == 2 * 15 * 2 * (6 * layer + heads + task)
    assert work.largest == (1, 2 * slots, 512, 2048)


def test_each_turn_is_set_against_its_rounds_limit(monkeypatch):
    class Drifting:
        rates = iter([10, 20, 40, 80, 160])

        def rate(self):
            return next(self.rates)

    monkeypatch.setattr(timing, "turn", lambda run: run())
    seconds, limits = timing.in_turns({"a": lambda: 1.0, "b": lambda: 4.0}, Drifting(), 2)
    assert limits.tolist() == [20, 80]
    found = timing.figures(seconds["b"], limits, 8, flops.Work(60, flops.Product(1, 1, 1, 1)))
    assert found["matmul_fraction"] == {"median": 0.4688, "least": 0.1875, "most": 0.75}
    assert found["per_s"]["median"] == 2


@pytest.mark.parametrize("aids", [False, True])
def test_pytorch_dreams_the_same_dream(aids):
    pytest.importorskip("torch")
    from benchmarks.torch_rivals import Rival, logit_error

    workloads = Workloads(tiny(model__layers=2, model__copy_logit=aids, model__action_everywhere=aids))
    step = workloads.step("model_alone", 16, 5)
    step.arguments[1].history.first[:4, -1] = True
    assert logit_error(workloads, step.arguments, Rival(workloads, step.arguments)) < 1e-5
    _, ours = jax.jit(step.function)(*step.arguments)
    rival = Rival(workloads, step.arguments)
    tokens, reward, done = (np.stack(part, 1) for part in zip(*rival.one_pass(), strict=True))
    assert_array_equal(tokens, ours.tokens)
    assert_allclose([reward, done], [ours.reward, ours.done_logit], atol=1e-4)
    assert [outcome[0].shape for outcome in rival.token_by_token()] == [(16, 16)] * 5


@pytest.mark.slow
def test_the_commands():
    small = ("--config", "smoke", "--config.games=probe:catch,probe:shoot", "--config.policy.frame_layers=0")
    small += ("--config.model.dropout=0", "--rounds", 1)
    result = python("-m", "benchmarks.imagination", *small, "--batch", 3, "--no-torch", "--json")
    figures = json.loads(result.stdout)
    row = figures["rows"]["world model alone"]
    assert figures["rollouts_per_s"] == pytest.approx(3000 / row["ms"]["median"], rel=0.01)
    assert figures["matmul_fraction"] > 0 and "speedup_vs_torch" not in figures

    result = python("-m", "benchmarks.scaling", *small, "--batch", 3, "--batches", 3, "--json")
    short, _, long = json.loads(result.stdout)["rows"].values()
    assert long["gflop"] == pytest.approx(10 * short["gflop"], rel=1e-3) and long["horizon"] == 40

    result = python("-m", "benchmarks.training", *small, "--only", "act", "iteration")
    assert "Blocking transfers" in result.stdout and "Collection, steps/s" in result.stdout, result.stderr
    result = python("-m", "benchmarks.imagination", *small, "--batch", 0)
    assert result.returncode == 2 and "at least 1" in result.stderr
