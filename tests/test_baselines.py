"""The baselines' maths against values worked out by hand, and their handling of experience."""

import functools

import jax
import numpy as np
import pytest
from einops import rearrange

from tests.helpers import COUNTING, KEY, on_one_device, same, tiny
from tokwm_jax.baselines import clear, ewc, impala, unrolls
from tokwm_jax.baselines.config import ClearConfig, ImpalaConfig
from tokwm_jax.baselines.network import Network, Output, View
from tokwm_jax.baselines.unrolls import LEAD
from tokwm_jax.core import devices
from tokwm_jax.core.types import AgentState, EnvOptions, Task
from tokwm_jax.protocol.collect import Collector
from tokwm_jax.runs import agents, steps

TASK = Task(np.array(0, np.int32), np.array(True), COUNTING.legal)


def two_steps():
    """Two actions. The first was played at 0.8 and now has 0.4; the second was 0.25 and now has 0.5."""
    batch = unrolls.blank(1, LEAD + 3)._replace(log_probs=np.zeros((1, LEAD + 3, 2)))
    batch.log_probs[0, LEAD:-1] = np.log([[0.8, 0.2], [0.75, 0.25]])
    batch.action[0, LEAD:-1], batch.reward[0, LEAD + 1 :], batch.value[0, LEAD:-1] = [0, 1], [7, -0.5], [2, 0]
    return Output(np.log([[[0.4, 0.6], [0.5, 0.5], [0.5, 0.5]]]), np.array([[1.0, 2.0, 4.0]])), batch


@pytest.mark.parametrize(
    ("flag", "first", "second"),
    [
        # rho = 0.5 and 1. The errors are 1 + 0.9 x 2 - 1 = 1.8, and -0.5 + 0.9 x 4 - 2 = 1.1.
        (None, 0.5 * (1.8 + 0.9 * 1.1), 1.1),
        ("terminal", 0.5 * (1.8 + 0.9 * -2.5), -2.5),
        ("first", 0.5 * 1.8, 0),  # a time limit: the first step bootstraps, and the second is no transition
    ],
)
def test_v_trace_by_hand(flag, first, second):
    output, batch = two_steps()
    if flag:
        getattr(batch, flag)[0, -1] = True
    loss = functools.partial(impala.actor_critic_loss, ImpalaConfig(discount=0.9), batch=batch)
    entropy = 0.673012 + 0.693147 * (flag != "first")
    actor = 0.916291 * first + 0.693147 * second
    assert loss(output)[0] == pytest.approx(actor + 0.25 * (first**2 + second**2) - 0.01 * entropy, abs=1e-5)
    gradient = jax.grad(lambda output: loss(output)[0])(output)
    assert gradient.value[0].tolist() == pytest.approx([-0.5 * first, -0.5 * second, 0], abs=1e-5)


def test_clears_cloning_by_hand():
    # 0.8 ln 2 + 0.2 ln (1/3), and 0.75 ln 1.5 + 0.25 ln 0.5. The values are off by 1 and 2.
    expected = 0.01 * (0.334795 + 0.130812) + 0.005 * (1 + 4)
    assert clear.cloning_loss(ClearConfig(), *two_steps()) == pytest.approx(expected, abs=1e-7)


def test_ewcs_one_anchor_pulls_as_the_mean_of_a_penalty_for_each_game():
    anchor = ewc.no_anchor(np.zeros(3))
    assert ewc.penalty(anchor, np.ones(3)) == 0
    anchor = ewc.averaged(anchor, np.array([1.0, 2, 3]), np.array([4.0, 0, 0]))
    assert ewc.penalty(anchor, np.array([3.0, 9, 9])) == 0.5 * 4 * 2**2
    anchor = ewc.averaged(anchor, np.array([5.0, 6, 7]), np.array([2.0, 1, 0]))
    # At 0: (4 x -1 + 2 x -5) / 2, and (1 x -6) / 2.
    assert jax.grad(lambda x: ewc.penalty(anchor, x))(np.zeros(3)).tolist() == pytest.approx([-7, -3, 0])


def test_online_ewc_by_hand():
    anchor = ewc.decayed(ewc.no_anchor(np.zeros(2)), np.ones(2), np.array([3e-25, 4e-25]), 0.5)
    assert anchor.fisher.tolist() == pytest.approx([0.6, 0.8])
    anchor = ewc.decayed(anchor, np.array([2.0, 3]), np.array([4.7, 11.6]), 0.5)  # 5 and 12, over 13
    assert ewc.penalty(anchor, np.array([3.0, 1])) == pytest.approx(0.5 * (5 + 12 * 4) / 13)


@pytest.mark.parametrize(
    ("name", "weight"), [("ewc", 10_000), ("online_ewc", 175), ("progress_compress", 3000)]
)
def test_each_penalty_has_its_weight_after_the_warm_up(name, weight):
    agent, anchor = agents.baseline(tiny(agent=name)), ewc.Anchor(0.0, 0.5, 1)
    for progress, expected in (0.003, 1), (0.004, pytest.approx(1 + weight * 16 / 640)):
        assert (
            on_one_device(functools.partial(agent.penalised, (1.0, {}), anchor, 2.0, progress))[0] == expected
        )


def test_the_convolutions_are_8_by_4_then_4_by_2_then_3_by_1():
    frames = np.random.default_rng(0).integers(0, 256, (1, 84, 84, 4), np.uint8)
    view, network = View(frames, np.zeros(1), np.zeros(1, int), COUNTING.legal[None]), Network(2, 4)
    (_, found), variables = jax.jit(network.init_with_output)(KEY, view)
    x = frames[0] / 255
    for index, (size, stride) in enumerate([(8, 4), (4, 2), (3, 1)]):
        kernel = np.asarray(variables["params"][f"layer{index}"]["kernel"])
        kernel = rearrange(kernel, "h w (i j c) o -> c (h i) (w j) o", i=stride, j=stride)
        windows = np.lib.stride_tricks.sliding_window_view(x, (size, size), (0, 1))[::stride, ::stride]
        x = np.maximum(np.tensordot(windows, kernel, 3), 0)
        assert x.any()
        np.testing.assert_allclose(found[index][0], x, atol=1e-5)


def test_a_reservoir_keeps_every_unroll_equally_often():
    rng, kept, offered = np.random.default_rng(0), np.zeros(8), unrolls.blank(8, LEAD + 2)
    offered.action[:] = np.arange(8)[:, None]
    for _ in range(400):
        unrolls.add(store := unrolls.empty(2, 1), offered, rng)
        kept[store.unrolls.action[:, 0]] += 1
    assert kept.tolist() == pytest.approx([100] * 8, abs=30)


def begin(name, **changes):
    agent = agents.baseline(tiny(agent=name, **changes))
    params, training, host = agent.init(KEY)
    return agent, AgentState(*devices.replicate((params, training)), host)


def train(agent, state, *progresses, length=8):
    player, rng = (
        Collector(COUNTING, EnvOptions(2, 0, 0, 99, False), agent.initial_carry(2)),
        np.random.default_rng(0),
    )
    for progress in progresses:
        rollout = player.unroll(agent, devices.first_copy(state.params), TASK, length, rng)
        state, _ = agent.learn(state, rollout, TASK, progress, KEY)
    return state


def test_learning_sees_what_acting_saw_however_the_rollouts_are_cut():
    agent, state = begin("impala", impala__rate=0, impala__batch=8)
    state = train(agent, state, 0, 0.1, 0.2, 0.3, 0.4, length=3)
    batch = unrolls.take(state.host["recent"], np.arange(6))
    assert state.host["recent"].offered == 6 and batch.frame[2, :, 0, 0].tolist() == [1, 2, 3, 0, 1, 2, 3, 0]
    output = agent.outputs(devices.first_copy(state.params), batch)
    np.testing.assert_allclose(output.value[:, :-1], batch.value[:, LEAD:-1], atol=1e-6)
    np.testing.assert_allclose(output.log_probs[:, :-1], batch.log_probs[:, LEAD:-1], atol=1e-6)
    stacks = np.asarray(unrolls.views(batch).frames)[10:15, 0, 0]  # that third unroll's, newest frame first
    assert stacks.tolist() == [[0, 0, 0, 0], [1, 0, 0, 0], [2, 1, 0, 0], [3, 2, 1, 0], [0, 0, 0, 0]]


def test_replays_add_updates_on_the_same_game_and_nothing_to_clears_reservoir(monkeypatch):
    agent, state = begin("clear", impala__replays=2)
    batches = []
    monkeypatch.setattr(agent, "_update", lambda batch, *rest: (batches.append(batch[0]), (*rest[:2], {}))[1])
    state = train(agent, state, 0, 0.5)
    assert len(batches) == 6 and state.host["reservoir"].offered == 8
    fresh = [unroll.tobytes() for batch in batches[::3] for unroll in batch.log_probs]
    assert all(unroll.tobytes() in fresh[:4] for batch in batches[1:3] for unroll in batch.log_probs)
    assert {unroll.tobytes() in fresh[:4] for batch in batches[4:] for unroll in batch.log_probs} == {
        True,
        False,
    }
    assert steps.BaselineSteps(agent.config).online_calls()["policy_update"] == 2 * 4 * 3


def test_ewc_learns_the_first_game_as_impala_does():
    start = begin("impala")[1].params
    plain, anchored = (train(*begin(name), 0, 0.3, 0.6).params for name in ("impala", "ewc"))
    for before, a, b in zip(*map(jax.tree.leaves, (start, plain, anchored)), strict=True):
        np.testing.assert_allclose(b - before, a - before, rtol=1e-3, atol=1e-7)
    assert not same(start, plain)


def test_the_fisher_is_the_mean_squared_gradient_on_the_game_that_ended():
    agent, state = begin("ewc")
    state = train(agent, state, 0, 0.5)
    rng, params = np.random.default_rng(1), devices.first_copy(state.params)
    config = ImpalaConfig(entropy_weight=0)
    gradient = jax.jit(
        jax.grad(lambda p, batch: impala.actor_critic_loss(config, agent.outputs(p, batch), batch)[0])
    )
    one, two = (gradient(params, unrolls.sample(state.host["recent"], 4, rng)) for _ in range(2))
    anchor = agent.begin_game(state, np.random.default_rng(1)).training["anchor"]
    assert same(anchor.centre, params) and anchor.games == 1
    for found, a, b in zip(*map(jax.tree.leaves, (anchor.fisher, one, two)), strict=True):
        np.testing.assert_allclose(found, (a**2 + b**2) / 2 * 640 / 16, rtol=1e-3, atol=1e-7)


def test_progress_then_compress_and_a_fresh_column_for_each_game():
    agent, state = begin("progress_compress")
    begun = train(agent, state, 0)
    progressed = train(agent, begun, 0.4)
    assert same(progressed.params["base"], state.params["base"])
    assert not same(progressed.params["active"], begun.params["active"])
    compressed = train(agent, progressed, 0.5)
    assert same(compressed.params["active"], progressed.params["active"])
    assert not same(compressed.params["base"], state.params["base"])

    renewed = agent.begin_game(compressed, np.random.default_rng(5))
    assert same(renewed.params["active"]["base"], compressed.params["base"])
    assert same(renewed.training["anchor"].centre, compressed.params["base"])
    old, new = (each.params["active"]["column"]["params"] for each in (compressed, renewed))
    assert all(abs(old[name]["kernel"] - new[name]["kernel"]).max() > 0.1 for name in ("layer1", "lateral1"))

    step, params = COUNTING.make(EnvOptions(2, 0, 0, 99, False)).reset(), devices.first_copy(renewed.params)
    step = step._replace(frame=step.frame + 200)
    for known, part in (False, "base"), (True, "active"):
        arguments = agent.initial_carry(2), step, TASK._replace(known=known), KEY
        assert same(agent.act(params, *arguments), impala.Impala.act(agent, params[part], *arguments))


def test_small_frames_are_stacked_in_colour_newest_first():
    batch = unrolls.blank(1, LEAD + 1, (10, 10, 3))
    batch.frame[0, :, 2, 5] = 1 + np.arange(12).reshape(4, 3)
    batch.first[0, 1] = True
    assert unrolls.views(batch).frames[0, 2, 5].tolist() == [10, 11, 12, 7, 8, 9, 4, 5, 6, 0, 0, 0]
