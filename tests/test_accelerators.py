"""What a CPU can check of the GPU and TPU paths. With a GPU, `JAX_PLATFORMS=cuda` runs the real kernel."""

import os
import sys
from unittest.mock import Mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.cudnn import fused_attention_stablehlo as cudnn
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

from benchmarks import checks
from benchmarks.training import STEPS
from benchmarks.workloads import Workloads, jitted, random_weights
from tests.helpers import KEY, python, tiny
from tokwm_jax.cli.main import main
from tokwm_jax.core import devices
from tokwm_jax.core.errors import InputError
from tokwm_jax.models.paper import kernels
from tokwm_jax.nets import attention, attention_trials
from tokwm_jax.nets.attention_trials import Load, Shape
from tokwm_jax.nets.transformer import Transformer
from tokwm_jax.runs import agents
from tokwm_jax.runs.config import resolve
from tokwm_jax.runs.training import Training
from tokwm_jax.tokenizers import kinds


def outputs_and_gradients(flash, dtype, steps, slots, window, heads=2, width=32):
    """Of a sequence with episode starts in it, and of one more step against its cache."""
    stack = Transformer(2, heads, 64, window, dtype=dtype, flash=flash, grid=(4, 4) if steps == 3 else None)
    rng = np.random.default_rng(0)
    x, direction = rng.standard_normal((2, 4, steps + 1, slots, width), np.float32)
    first = rng.random((4, steps + 1)) < 0.25
    params = random_weights(jax.eval_shape(stack.init, KEY, x, first))

    def loss(params):
        y, cache = stack.apply(params, x[:, :-1], first[:, :-1])
        return (y * direction[:, :-1]).sum(), (y, cache)

    gradients, (y, cache) = jax.jit(jax.grad(loss, has_aux=True))(params)
    stepped, _ = jax.jit(stack.apply)(params, x[:, -1:], first[:, -1:], cache)
    return [np.asarray(part, np.float32) for part in (y, stepped, ravel_pytree(gradients)[0])]


SHAPES = pytest.mark.parametrize("steps, slots, window", [(8, 17, 8), (3, 17, 3), (23, 1, 8), (1, 16, 1)])


@SHAPES
@pytest.mark.slow
def test_flash_padding_changes_nothing(steps, slots, window, monkeypatch):
    """JAX's own attention stands in for the kernel."""
    attend, lengths = jax.nn.dot_product_attention, []

    def stand_in(query, key, value, bias, mask, implementation):
        lengths.append(query.shape[1])
        assert mask.shape == (len(query), 1, query.shape[1], key.shape[1])
        return attend(query, key, value, bias, mask)

    monkeypatch.setattr(jax.nn, "dot_product_attention", stand_in)
    with jax.default_matmul_precision("highest"):
        found, expected = (outputs_and_gradients(x, jnp.float32, steps, slots, window) for x in (True, False))
    assert steps * slots + steps * slots % 2 in lengths
    for one, other in zip(found, expected, strict=True):
        assert_allclose(one, other, atol=1e-4 * np.abs(other).max())


@SHAPES
@pytest.mark.skipif(not devices.is_ampere_or_later(), reason="needs a GPU that cuDNN's attention runs on")
def test_the_cudnn_kernel_agrees_with_float32(steps, slots, window):
    found = outputs_and_gradients(True, jnp.bfloat16, steps, slots, window, heads=8, width=512)
    with jax.default_matmul_precision("highest"):
        expected = outputs_and_gradients(False, jnp.float32, steps, slots, window, heads=8, width=512)
    errors = [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(found, expected, strict=True)]
    print("outputs, next step, gradients:", errors)
    assert max(errors) < 0.03


@pytest.mark.parametrize(
    "backend, capable, changes, dtype, kernel",
    [
        ("cpu", False, {}, "float32", "xla"),
        ("tpu", False, {}, "bfloat16", "xla"),
        ("gpu", False, {}, "bfloat16", "xla"),
        ("gpu", True, {}, "bfloat16", "cudnn"),
        ("gpu", True, {"attention": "xla"}, "bfloat16", "xla"),
        ("gpu", True, {"precision": "float32"}, "float32", "xla"),
        ("gpu", True, {"policy.heads": 4}, "bfloat16", "xla"),  # heads of size 4
        ("gpu", True, {"model.width": 512}, "bfloat16", "xla"),  # and of size 256
    ],
)
def test_type_and_kernel_follow_the_device(backend, capable, changes, dtype, kernel, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(devices, "is_ampere_or_later", lambda: capable)
    monkeypatch.setattr(attention_trials, "flash_works", lambda shapes: True)
    monkeypatch.setattr(attention_trials, "flash_is_faster", lambda loads: True)
    config = tiny(**changes)
    assert (devices.compute_dtype(config.precision).name, agents.attention_kernel(config, True)) == (
        dtype,
        kernel,
    )


@pytest.mark.parametrize(
    "fault, warning",
    [
        (None, ""),
        ("wrong", "result is wrong"),
        ("bias", "result is wrong"),
        ("raises", "no engine"),
        ("cached", "no engine"),
    ],
)
@pytest.mark.slow
def test_a_kernel_that_fails_its_trial_is_not_used(fault, warning, monkeypatch):
    attend, warnings = jax.nn.dot_product_attention, []

    def stand_in(query, key, value, bias, mask, implementation):
        if fault == "bias":  # right in all but the bias's gradient
            bias = jax.lax.stop_gradient(bias)
        if fault == "raises" or (fault == "cached" and query.shape[1] == 1):
            raise {"raises": IndexError, "cached": jax.errors.JaxRuntimeError}[fault]("no engine")
        return attend(query, key, value, bias, None if fault == "wrong" else mask)

    monkeypatch.setattr(jax.nn, "dot_product_attention", stand_in)
    monkeypatch.setattr(attention_trials.log, "warning", lambda _, shape, problem: warnings.append(problem))
    shapes = Shape(2, 8, 17, 17, biased=True), Shape(2, 8, 1, 3)
    assert attention_trials.flash_works.__wrapped__(shapes) == (fault is None)
    assert warning in "".join(warnings)


@pytest.mark.parametrize(
    "asked, flash_seconds, kernel", [("auto", 0.9, "cudnn"), ("auto", 1.1, "xla"), ("cudnn", 1.1, "cudnn")]
)
def test_auto_takes_cudnn_only_where_it_is_faster(asked, flash_seconds, kernel, monkeypatch):
    monkeypatch.setattr(devices, "is_ampere_or_later", lambda: True)
    monkeypatch.setattr(attention_trials, "flash_works", lambda shapes: True)
    monkeypatch.setattr(attention_trials, "flash_is_faster", attention_trials.flash_is_faster.__wrapped__)
    seconds = {attention.flash: flash_seconds, attention.plain: 1.0}
    monkeypatch.setattr(attention_trials, "seconds", lambda attend, load: seconds[attend])
    assert agents.attention_kernel(tiny(precision="bfloat16", attention=asked), True) == kernel


@pytest.mark.parametrize("error", [jax.errors.JaxRuntimeError("no engine"), IndexError("raw_hash_map<>::at")])
def test_a_kernel_that_fails_while_it_is_timed_is_not_used(error, monkeypatch):
    monkeypatch.setattr(attention_trials, "seconds", Mock(side_effect=error))
    assert not attention_trials.flash_is_faster.__wrapped__((Load(Shape(2, 8, 5, 5), 2, calls=1),))


@pytest.mark.parametrize("shape", [Shape(2, 8, 5, 5, biased=True), Shape(2, 8, 1, 3)])
def test_a_load_is_timed_for_each_of_its_calls(shape, monkeypatch):
    def turns(call, number, repeat):
        call()
        return [9.0] + [0.6] * (repeat - 1)

    monkeypatch.setattr(attention_trials.timeit, "repeat", turns)
    assert attention_trials.seconds(attention.plain, Load(shape, 2, calls=30)) == pytest.approx(3.0)


@pytest.mark.parametrize("preset, agent", [("quick", "tokwm"), ("laptop", "tokwm"), ("gpu", "clear")])
def test_a_run_without_attention_tries_no_kernel(preset, agent, monkeypatch):
    monkeypatch.setattr(devices, "is_ampere_or_later", lambda: True)
    monkeypatch.setattr(attention_trials, "flash_works", Mock(side_effect=AssertionError))
    config = resolve(preset, {"agent": agent, "precision": "bfloat16", "attention": "cudnn"})
    assert agents.attention_kernel(config, pretraining=False) == "no"


def test_cudnn_is_refused_by_name_where_it_cannot_run(monkeypatch):
    monkeypatch.setattr(devices, "is_ampere_or_later", lambda: False)
    with pytest.raises(InputError, match=r"needs an NVIDIA GPU.* and precision=bfloat16;"):
        agents.attention_kernel(tiny(attention="cudnn", precision="float32"), True)


@pytest.mark.slow
@pytest.mark.parametrize("platform, kernel", [("cuda", "cudnn"), ("cuda", "xla"), ("tpu", "xla")])
def test_every_paper_step_lowers(platform, kernel, monkeypatch):
    """For cuDNN this runs JAX's checks of its shape rules, as on an Ampere GPU."""
    monkeypatch.setattr(devices, "is_ampere_or_later", lambda: True)
    monkeypatch.setattr(attention_trials, "flash_works", lambda shapes: True)
    monkeypatch.setattr(cudnn, "check_cudnn_version", lambda: 91000)
    monkeypatch.setattr(cudnn, "check_compute_capability", lambda least: float(least) <= 8)
    workloads = Workloads(resolve("paper", {"precision": "bfloat16", "attention": kernel}))
    for name in STEPS:
        step = getattr(workloads, name)()
        text = jitted(step).trace(*step.arguments).lower(lowering_platforms=(platform,)).as_text()
        assert ("bf16" in text) == (name != "tokenize")
        assert ("cudnn$fmha" in text) == (kernel == "cudnn" and not name.startswith("tokeniz")), name


@pytest.mark.slow
def test_the_bfloat16_check_passes_cudnns_rules(monkeypatch):
    """Tracing runs JAX's checks of the kernel's shapes, as on an Ampere GPU. Nothing is compiled."""
    monkeypatch.setattr(devices, "is_ampere_or_later", lambda: True)
    monkeypatch.setattr(attention_trials, "flash_works", lambda shapes: True)
    monkeypatch.setattr(cudnn, "check_cudnn_version", lambda: 91000)
    monkeypatch.setattr(cudnn, "check_compute_capability", lambda least: float(least) <= 8)
    traced = []

    def trace(function):
        def call(*arguments):
            traced.append(str(jax.make_jaxpr(function)(*arguments)))
            return jax.tree.map(lambda x: np.ones(x.shape, x.dtype), jax.eval_shape(function, *arguments))

        return call

    monkeypatch.setattr(checks, "jax", Mock(wraps=jax, jit=trace, tree=jax.tree))
    assert len(checks.bfloat16(tiny(attention="cudnn", policy__frame_layers=1))) == 3
    assert sum("dot_product_attention" in text for text in traced) == 4


@pytest.mark.slow
def test_the_trial_and_the_benchmark_know_the_shapes_that_acting_and_imagination_use():
    config = resolve("paper")
    real = checks.attention_shapes(config)
    cached = {(batch, *shape[2:4]) for batch, shape in real if shape.keys > shape.queries}
    assert cached == {(128, 17, 136), (128, 1, 8), (4, 1, 8)}
    tried = {(load.batch, load.shape) for load in kernels.loads(config, kinds.make(config), context=8)}
    assert tried <= set(real) and len(tried) == 5
    assert {shape for _, shape in tried} >= {shape for _, shape in real if shape.keys > shape.queries}


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["quick", "laptop", "tracks"])
def test_the_bfloat16_check_covers_our_own_networks(preset):
    found = checks.bfloat16(resolve(preset))
    assert list(found) == ["world model", "policy"]
    for figures in found.values():
        assert figures["agrees"] and min(figures[part] for part in ("forward", "cached", "gradient")) > 0


def test_float32_keeps_all_its_bits_in_a_runs_gradients(tmp_path, monkeypatch):
    config, lowered = tiny(precision="float32"), []

    def lower(*_):
        step = Workloads(config).model_update()
        lowered.append(jitted(step).trace(*step.arguments).lower(lowering_platforms=("cuda",)).as_text())

    monkeypatch.setattr("tokwm_jax.runs.training.pretrain", lower)
    Training(config, tmp_path, online=False).run(report=None)
    products = [line for line in lowered[0].splitlines() if "dot_general" in line]
    assert len(products) > 20 and all("HIGHEST" in line for line in products)


@pytest.mark.slow
def test_a_cache_folder_that_cannot_be_written_stops_nothing(tmp_path):
    """A GPU's compiler fails if it is given a folder of its own there."""
    (tmp_path / "file").touch()
    program = """
import jax
from jax._src import compiler
from tokwm_jax.core import devices
devices.cache_compilations()
options = compiler.get_compile_options(1, 1)  # named, since its fields do not keep it alive
folder = options.executable_build_options.debug_options.xla_gpu_per_fusion_autotune_cache_dir
print(jax.jit(lambda x: x + 1)(2), repr(folder))
"""
    result = python("-c", program, JAX_COMPILATION_CACHE_DIR=str(tmp_path / "file" / "cache"))
    assert result.stdout.split() == ["3", "''"], result.stderr


@pytest.mark.parametrize("command", ["evaluate", "play", "diagnose"])
def test_reading_a_run_does_not_claim_the_gpus_memory(command, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(
        devices, "select", lambda _: sys.exit(os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE"))
    )
    with pytest.raises(SystemExit, match="false"):
        main([command, "anywhere"])


@pytest.mark.parametrize("changes", [{}, {"tokenizer__kind": "tracks"}])
def test_tokenizing_keeps_all_of_float32_whatever_the_precision(changes):
    workloads = Workloads(tiny(precision="bfloat16", tokenizer__blocks=1, **changes))
    step = workloads.tokenize()
    text = jitted(step).trace(*step.arguments).lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line or "convolution" in line]
    assert products and all("HIGHEST" in line for line in products) and "bf16" not in text
