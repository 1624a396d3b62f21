"""SOAP, against Adam in a basis that is known beforehand."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.testing import assert_allclose

from tokwm_jax.core import soap

BETAS = 0.9, 0.95
TURN = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0].astype(np.float32)


def directions(transform, gradients):
    state, update, found = transform.init(gradients[0]), jax.jit(transform.update), []
    for gradient in gradients:
        direction, state = update(gradient, state)
        found.append(direction)
    return found


def test_it_becomes_adam_in_the_eigenbasis():
    """Each gradient's rows are orthogonal before they are turned, so `TURN` holds the eigenvectors."""
    rng = np.random.default_rng(1)
    plain = [np.float32([[9], [3], [1]] * np.linalg.qr(rng.normal(size=(5, 3)))[0].T) for _ in range(200)]
    found = directions(soap.renewing(soap.scale_by_soap(BETAS)), [{"kernel": TURN @ x} for x in plain])
    expected = directions(optax.scale_by_adam(*BETAS), plain)
    assert_allclose(found[-1]["kernel"], TURN @ expected[-1], atol=5e-3)


def test_all_but_kernels_of_a_moderate_size_get_adam():
    rng = np.random.default_rng(2)
    shapes = {"bias": (3,), "embedding": (4, 3), "kernel": (soap.WIDEST + 1, 2), "scalar": ()}
    gradients = [{name: jnp.float32(rng.normal(size=x)) for name, x in shapes.items()} for _ in range(20)]
    found, expected = (
        directions(x, gradients)
        for x in (soap.renewing(soap.scale_by_soap(BETAS)), optax.scale_by_adam(*BETAS))
    )
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-4), found, expected)


def test_it_learns_the_small_difference_of_two_inputs_which_adam_does_not():
    shared, small = np.random.default_rng(3).normal(size=(2, 256, 1))
    inputs, target = np.hstack([shared + 0.03 * small, shared - 0.03 * small]), 0.06 * small

    def error_left(scale):
        transform = optax.chain(scale, optax.scale(-0.02))

        def step(carry, rows):
            params, state = carry
            grads = jax.grad(lambda x: jnp.square(rows[:, :2] @ x["kernel"] + rows[:, 2:]).mean())(params)
            updates, state = transform.update(grads, state)
            return (optax.apply_updates(params, updates), state), None

        noise = 0.3 * shared * np.random.default_rng(4).normal(size=(200, 1, 1))  # along what the two share
        batches = np.concatenate([np.broadcast_to(inputs, (200, 256, 2)), noise - target], -1)
        params = {"kernel": jnp.zeros((2, 1))}
        (params, _), _ = jax.lax.scan(step, (params, transform.init(params)), jnp.float32(batches))
        return abs(params["kernel"][0, 0] - params["kernel"][1, 0] - 2) / 2

    assert (
        error_left(soap.renewing(soap.scale_by_soap(BETAS)))
        < 0.4
        < 0.8
        < error_left(optax.scale_by_adam(*BETAS))
    )


def test_a_factor_without_a_gradient_stays():
    zeros = [{"kernel": {"down": jnp.zeros((3, 2))}}] * 20
    assert not np.any(jax.tree.leaves(directions(soap.renewing(soap.scale_by_soap(BETAS)), zeros)))
