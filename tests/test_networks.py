import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.helpers import KEY, random_windows, randomised, tiny
from tokwm_jax.method import imagination
from tokwm_jax.method.networks import Networks
from tokwm_jax.nets.transformer import Transformer, rotate

LENGTH = 9


def build(**changes):
    networks = Networks(tiny(**{"model__layers": 2, "policy__temporal_layers": 2} | changes), 2)
    model, policy = (
        randomised(jax.eval_shape(init, KEY)) for init in (networks.init_model, networks.init_policy)
    )
    return networks, model, policy


def whole_sequence(networks, model, policy, batch):
    """Both networks over all the rows that follow the lead-in, without a cache."""
    film = networks.see(model, batch.rows.tokens, batch.rows.first, batch.game, batch.known)
    rows = jax.tree.map(lambda x: x[:, networks.lead_in :], batch.rows)
    prediction, _ = networks.predict(model, rows.tokens, rows.action, rows.first, film)
    decision, _ = networks.decide(
        policy, rows.tokens, rows.first, film, jnp.ones((len(batch.game), 18), bool)
    )
    return prediction, decision


def test_a_step_sees_its_window_within_its_episode_and_never_the_future():
    transformer = Transformer(layers=1, heads=2, hidden=8, window=3)
    x, first = randomised(np.zeros((1, 7, 2, 8), "f"), scale=1), np.arange(7)[None] == 5
    params = randomised(jax.eval_shape(transformer.init, KEY, x, first))
    jacobian = jax.jit(jax.jacobian(lambda x: transformer.apply(params, x, first)[0][0, :, 0, 0]))(x)
    reached = np.abs(jacobian[:, 0]).sum(-1) > 0  # [output step, input step, input slot]
    assert_array_equal(reached[..., 0], reached[..., 1])
    assert [np.flatnonzero(row).tolist() for row in reached[..., 0]] == [
        [0], [0, 1], [0, 1, 2], [1, 2, 3], [2, 3, 4], [5], [5, 6],
    ]  # fmt: skip


@pytest.mark.slow
def test_the_action_changes_every_token_of_the_next_frame_but_not_the_policy():
    networks, model, policy = build()
    batch, run = (
        random_windows(1, 3, 32),
        jax.jit(lambda batch: whole_sequence(networks, model, policy, batch)),
    )
    prediction, decision = jax.block_until_ready(run(batch))  # JAX may still be reading `batch`
    batch.rows.action[0, -1] ^= 1
    other, other_decision = run(batch)
    assert (np.abs(other.token_logits - prediction.token_logits)[0, -1].max(-1) > 1e-5).all()
    assert other.reward[0, -1] != prediction.reward[0, -1]
    assert_array_equal(other.token_logits[:, :-1], prediction.token_logits[:, :-1])
    assert_array_equal(other_decision.log_probs, decision.log_probs)


@pytest.mark.parametrize(("window", "prefill"), [(3, 1), (3, 5), (1, 2)])
def test_cached_equals_uncached_across_ring_wraps_and_resets(window, prefill):
    transformer = Transformer(layers=2, heads=2, hidden=8, window=window)
    x, first = randomised(np.zeros((3, 14, 2, 8), "f"), scale=1), np.zeros((3, 14), bool)
    first[1, [4, 9, 10]] = first[2, prefill] = True
    params, apply = randomised(jax.eval_shape(transformer.init, KEY, x, first)), jax.jit(transformer.apply)
    expected, _ = apply(params, x, first)
    _, cache = apply(params, x[:, :prefill], first[:, :prefill])
    for t in range(prefill, 14):
        found, cache = apply(params, x[:, t : t + 1], first[:, t : t + 1], cache)
        assert_allclose(found[:, 0], expected[:, t], atol=1e-5)
        assert cache.rings[0][0].shape == (3, 2, window * 2, 4)


def test_positions_depend_on_the_offset_alone_and_tell_offsets_apart():
    query, key = randomised([np.zeros((1, 1, 1, 1, 16), "f")] * 2, scale=1)

    def scores(now):
        return [
            (rotate(query, jnp.array([now]), 8) * rotate(key, jnp.array([now - d]), 8)).sum()
            for d in range(8)
        ]

    assert_allclose(scores(27_003), scores(7), atol=1e-5)
    assert np.diff(np.sort(scores(7))).min() > 1e-3


def test_the_task_is_inferred_from_a_fixed_history_within_the_episode():
    networks, model, _ = build(conditioner__history=3)
    batch, first = random_windows(1, 8, 32), np.arange(8)[None] == 6
    film = jax.jit(lambda tokens: networks.see(model, tokens, first, batch.game, np.array([False])).scale)

    def steps_that_read(frame):
        tokens = batch.rows.tokens.copy()
        tokens[0, frame] ^= 1
        return (np.flatnonzero((film(tokens) != film(batch.rows.tokens)).any(-1)) + 2).tolist()

    assert [steps_that_read(frame) for frame in (0, 2, 5, 6)] == [[2], [2, 3, 4], [5], [6, 7]]


def test_without_the_id_the_game_does_not_matter():
    networks, model, _ = build()
    tokens, first = np.zeros((4, 2, 16), int), np.zeros((4, 2), bool)
    scale = networks.see(model, tokens, first, np.array([0, 1, 0, 1]), np.arange(4) > 1).scale
    assert (scale[0] == scale[1]).all() and (scale[2] != scale[3]).any()


def test_film_starts_as_the_identity():
    networks, batch = Networks(tiny(), 2), random_windows(2, 3, 32)
    model = jax.jit(networks.init_model)(KEY)
    film = networks.see(model, batch.rows.tokens, batch.rows.first, batch.game, batch.known)
    assert (film.scale == 1).all() and (film.shift == 0).all()


def test_imagination_is_one_scan_whose_carry_does_not_grow_with_the_horizon():
    networks, model, policy = build()
    start = random_windows(4, networks.lead_in + networks.family.context, 32)

    def carried(horizon):
        arguments = model, policy, start, np.ones((4, 18), bool), np.zeros((4, horizon, 17), "f")
        traced = jax.make_jaxpr(lambda *given: imagination.imagine(networks, *given))(*arguments)
        (scan,) = [equation for equation in traced.eqns if equation.primitive.name == "scan"]
        assert scan.params["length"] == horizon
        return [variable.aval.shape for variable in scan.outvars[: -len(imagination.Dream._fields)]]

    assert carried(15) == carried(150) != []
