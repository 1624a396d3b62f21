"""One device and four give the same update from the same batch."""

import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.helpers import KEY, make_agent, python, random_windows, randomised, tiny
from tokwm_jax.baselines import ewc, unrolls
from tokwm_jax.core import devices
from tokwm_jax.core.types import AgentState
from tokwm_jax.envs import games
from tokwm_jax.method.model_learning import ModelBatch, ModelState
from tokwm_jax.method.objectives import Discounted, Model
from tokwm_jax.method.policy_learning import PolicyState
from tokwm_jax.method.real_transitions import RealBatch
from tokwm_jax.runs import agents
from tokwm_jax.runtime import checkpoint, hosts, replicas


def own(batch):
    return jax.tree.map(hosts.own_rows, batch)


def updates():
    """One of each kind. Adam's first moment is the gradient; its step would magnify rounding near zero."""
    config = tiny(imagine__siblings=2, imagine__per_game=True, imagine__real__batch=4, model__dropout=0.2)
    agent = make_agent(config, [games.load(name) for name in config.games])
    params, optimisers = devices.replicate(agent.init(KEY)[:2])
    model = ModelState(params.plastic, optimisers.model, params.scale)
    model, model_metrics = devices.parallel(agent.model_learner.step)(
        own(ModelBatch(random_windows(8, 6, 32), np.linspace(0.5, 2, 8, dtype="f"))),
        model,
        params.frozen,
        KEY,
    )
    played = RealBatch(random_windows(4, 9, 32), np.full((4, 5), -1.5))
    policy, policy_metrics, sigma = devices.parallel(agent.policy_learner.step)(
        own((Discounted(random_windows(8, 4, 32), np.linspace(0.8, 0.99, 8)), Discounted(played, None))),
        PolicyState(params.policy, optimisers.policy),
        Model(params.frozen, params.plastic, params.scale),
        np.float32(0),
        KEY,
    )
    learner = agent.networks.tokenizer.learner
    frames = np.random.default_rng(0).integers(256, size=(8, 84, 84, 3), dtype=np.uint8)
    coder, coder_metrics = devices.parallel(learner.step)(
        own((frames, frames)), devices.replicate(jax.jit(learner.init)(KEY)), KEY
    )
    baseline, batch = agents.baseline(tiny(agent="online_ewc")), randomised(unrolls.blank(4, 8), scale=1)
    batch = batch._replace(first=batch.reward > 1, legal=np.ones_like(batch.legal), action=abs(batch.action))
    weights, training = jax.jit(baseline.init_weights)(KEY)
    training["anchor"] = ewc.Anchor(randomised(weights), jax.tree.map(abs, randomised(weights)), np.ones(()))
    state = AgentState(*devices.replicate((weights, training)), {})
    _, training, baseline_metrics = baseline.update(state, own(batch), 0.5, None, is_new=True)
    return checkpoint.named_arrays(
        {
            "baseline": (training["optimiser"], baseline_metrics),
            "model": (model.optimiser, model.scale, model_metrics),
            "policy": (policy.optimiser, sigma, policy_metrics),
            "tokenizer": (coder.optimiser, coder.usage, coder.params["codebook"], coder_metrics),
        }
    )


def check_realignment():
    """Each device starts with its own number in the place of a weight."""
    copies = [jax.device_put(np.full(3, device.id, "f") + 1, device) for device in jax.local_devices()]
    drifted = jax.make_array_from_single_device_arrays((3,), devices.replicate(np.zeros(3)).sharding, copies)
    found = replicas.realigned({"weight": drifted})["weight"]
    assert [copy.data.tolist() for copy in found.addressable_shards] == [[1, 1, 1]] * len(copies)
    assert replicas.realigned(found) is found


def assert_agree(found, expected, name):
    """A loss can be a mean of terms near 1 that all but cancel, and then keeps their rounding."""
    assert_allclose(
        found, expected, atol=1e-4 * np.abs(expected).max() + 1e-7 * ("loss" in name), err_msg=name
    )


@pytest.mark.slow
def test_four_devices_give_the_update_of_one(tmp_path):
    result = python("-m", "tests.test_devices", tmp_path / "four.npz", JAX_NUM_CPU_DEVICES="4")
    assert result.returncode == 0 and result.stdout.strip() == "4", result.stderr
    assert "device 1 have drifted" in result.stderr
    four = np.load(tmp_path / "four.npz")
    for name, expected in updates().items():
        assert_agree(four[name], expected, name)


if __name__ == "__main__":
    address = (2, int(sys.argv[5]), sys.argv[3]) if "--host" in sys.argv else (1, None, None)
    with hosts.connected(*address):
        np.savez(sys.argv[1], **updates())
        check_realignment()
        print(jax.device_count())
