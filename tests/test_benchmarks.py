"""The benchmarks' arithmetic and output. No test here depends on a time."""

import json
import runpy
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks import checks, cost, timing, training
from benchmarks.workloads import Workloads
from experiments import benchmark_tables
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
    heads = 16 * width * (512 + 1) + 2 * (width**2 + width)  # a logit for each code, and one for copying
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
    found = timing.figures(seconds["b"], limits, 8, flops.MatrixWork(60, flops.Product(1, 1, 1, 1)))
    assert found["matmul_fraction"] == {"median": 0.4688, "least": 0.1875, "most": 0.75}
    assert found["per_s"]["median"] == 2


@pytest.mark.parametrize("aids", [False, True])
def test_pytorch_dreams_the_same_dream(aids):
    pytest.importorskip("torch")
    from benchmarks.torch_rivals import Rival, logit_error

    workloads = Workloads(
        tiny(
            model__layers=2, model__copy_logit=aids, model__action_everywhere=aids, model__relative_bias=aids
        )
    )
    step = workloads.step("model_alone", 16, 5)
    step.arguments[1].history.first[:4, -1] = True
    assert logit_error(workloads, step.arguments, Rival(workloads, step.arguments)) < 1e-5
    _, ours = jax.jit(step.function)(*step.arguments)
    rival = Rival(workloads, step.arguments)
    tokens, reward, done = (np.stack(part, 1) for part in zip(*rival.one_pass(), strict=True))
    assert_array_equal(tokens, ours.tokens)
    assert_allclose([reward, done], [ours.reward, ours.done_logit], atol=1e-4)
    assert [outcome[0].shape for outcome in rival.token_by_token()] == [(16, 16)] * 5


@pytest.mark.release
def test_the_commands():
    small = ("--config", "smoke", "--config.games=probe:catch,probe:shoot", "--config.policy.frame_layers=0")
    small += ("--config.model.dropout=0", "--rounds", 1)
    result = python("-m", "benchmarks.imagination", *small, "--batch", 3, "--no-torch", "--json")
    figures = json.loads(result.stdout)
    row = figures["rows"]["world model alone"]
    assert figures["rollouts_per_s"] == pytest.approx(3000 / row["ms"]["median"], rel=0.01)
    assert figures["matmul_fraction"] > 0 and "speedup_vs_torch" not in figures

    result = python("-m", "benchmarks.scaling", *small, "--batch", 3, "--batches", 3, "--json")
    short, _, long, wide = json.loads(result.stdout)["rows"].values()
    assert wide["batch"] == 30 and wide["peak_mb"] > short["peak_mb"]
    assert long["gflop"] == pytest.approx(10 * short["gflop"], rel=1e-3) and long["horizon"] == 40

    result = python("-m", "benchmarks.training", *small, "--only", "act", "iteration")
    assert "Blocking transfers" in result.stdout and "Collection, steps/s" in result.stdout, result.stderr
    result = python("-m", "benchmarks.imagination", *small, "--batch", 0)
    assert result.returncode == 2 and "at least 1" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["paper_small", "minatar", "laptop", "tracks"])
def test_imagination_can_be_timed_for_every_family(preset):
    workloads = Workloads(resolve(preset))
    for step in workloads.step("model_alone", 2, 3), workloads.step("with_policy", 2):
        result = jax.eval_shape(step.function, *step.arguments)
        assert len((result[1] if step.in_place else result).reward) == 2


@pytest.mark.release
def test_training_is_timed_with_objects():
    small = ("--config.adapt.updates=1", "--config.imagine.updates=1", "--config.games=Pong", "--rounds", 1)
    result = python("-m", "benchmarks.training", "--config", "laptop", *small, "--json")
    found = json.loads(result.stdout)
    assert list(found["rows"]) == ["pretraining_update", "model_update", "policy_update"]
    assert found["iteration"]["ms"]["acting"]["median"] > 0


@pytest.mark.release
def test_the_accelerator_benchmark_writes_after_each_part_and_outlives_a_failure(
    tmp_path, monkeypatch, capsys
):
    out, before_failing = tmp_path / "results" / "found.json", []

    def failing(*arguments):
        before_failing.append(json.loads(out.read_text()))
        raise MemoryError("no room")

    def run(*groups):
        small = ["--config=smoke", "--config.games=probe:catch", "--rounds=1", "--batches=8", "--json"]
        monkeypatch.setattr(sys, "argv", ["", *small, f"--out={out}", "--only", *groups])
        with pytest.raises(SystemExit, match="1"):
            runpy.run_module("benchmarks.accelerator", run_name="__main__")
        return json.loads(capsys.readouterr().out)

    monkeypatch.setattr(training, "time_step", failing)
    found = run("imagination", "cudnn", "steps")
    assert list(before_failing[0]["parts"]) == ["imagination/8", "cudnn"]
    assert found["platform"] == "cpu" and "skipped" in found["parts"]["cudnn"]
    assert found["imagined_steps_per_s"] == pytest.approx(
        8 * 4000 / found["parts"]["imagination/8"]["ms"]["median"], rel=0.01
    )
    assert len(found["failed"]) == 6 and found["parts"]["steps/act"]["error"] == "MemoryError: no room"

    more = run("bfloat16")
    assert (
        more == json.loads(out.read_text())
        and more["parts"]["imagination/8"] == found["parts"]["imagination/8"]
    )
    checked = more["parts"]["bfloat16"]["checks"]
    assert list(checked) == ["world model", "policy", "tokenizer"] and "bfloat16" not in more["failed"]
    assert all(check["forward"] > 1e-4 and check["gradient"] > 1e-4 for check in checked.values())
    assert "MemoryError: no room" in str(benchmark_tables.accelerator_checks([more]))


@pytest.mark.slow
def test_the_cudnn_check_names_the_shape_that_fails(monkeypatch):
    attend = jax.nn.dot_product_attention

    def stand_in(query, key, value, bias, mask, implementation):
        return attend(query, key, value, mask=None if query.shape[1] == 17 else mask)

    monkeypatch.setattr(jax.nn, "dot_product_attention", stand_in)
    found = checks.cudnn(tiny(policy__temporal_layers=0))
    assert [name for name, check in found.items() if not check["agrees"]] == [
        "batch 8, 2 heads of 8, 17 queries, 51 keys"
    ]
    assert found["batch 8, 2 heads of 8, 68 queries, 68 keys"]["gradient"] > 0


@pytest.mark.parametrize("changes", [{"agent": "clear"}, {"agent": "random"}, {}])
@pytest.mark.slow
def test_the_cost_of_laptop_with_any_agent(changes):
    found = cost.measure(resolve("laptop", changes), None)["gflop"]
    assert len(found) == {"clear": 2, "random": 0, None: 5}[changes.get("agent")]
    assert [name for name, gflop in found.items() if not gflop] == ([] if changes else ["tokenize"])
