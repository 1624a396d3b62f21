"""What an online iteration asks of a GPU, one thing after another."""

import jax
import jax.numpy as jnp
import pytest

from benchmarks import launches
from tokwm_jax.runs.config import resolve
from tokwm_jax.runs.presets import PRESETS

KINDS = ("loop_trips", "conditionals", "dispatches", "blocking_transfers")
MOST = {
    "smoke": (10, 0, 9, 9),
    "probe": (10, 0, 5, 5),
    "quick": (50, 9, 5, 4),
    "paper_small": (80, 0, 5, 4),
    "minatar": (100, 39, 5, 6),
    "laptop": (320, 54, 5, 12),
    "tracks": (10, 76, 5, 6),
    "gpu": (70, 0, 5, 5),
    "paper": (70, 0, 5, 5),
}


def test_nested_loops_and_branches_are_counted_as_cuda_gets_them():
    def repeat(step, x, times):
        return jax.lax.scan(lambda x, _: (step(x), None), x, length=times)[0]

    def inner(x):
        x = jax.lax.cond(x > 0, jnp.sin, jnp.cos, repeat(jnp.tanh, x, 4))
        return jax.lax.platform_dependent(x, cpu=lambda x: repeat(jnp.exp, x, 100), default=jnp.exp)

    found = launches.serial_work(lambda x: repeat(jax.jit(inner), x, 3), 1.0)
    assert found == {"loop_trips": 3 + 3 * 4, "conditionals": 3}
    with pytest.raises(ValueError, match="the data decide"):
        launches.serial_work(lambda count: jax.lax.fori_loop(0, count, jnp.add, 0), 3)


@pytest.mark.slow
@pytest.mark.parametrize("preset", PRESETS)
def test_every_presets_iteration_is_bounded(preset):
    found = launches.count(resolve(preset, {"replay_capacity": 1024}))
    assert found["loop_trips"] and found["dispatches"]
    over = {kind: found[kind] for kind, most in zip(KINDS, MOST[preset], strict=True) if found[kind] > most}
    assert not over
