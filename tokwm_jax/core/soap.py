"""One-sided SOAP (Vyas et al., 2024): Adam for each kernel, in the eigenbasis of its gradient's covariance.

Adam evens out the scales of single weights. A layer whose inputs are much alike needs that between
combinations of its inputs too, or the small difference that decides a game is learned last.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from tokwm_jax.core.types import Tree

MEMORY = 0.99  # decay of the covariance
EVERY, FIRST = 16, 4  # steps between new bases, and the step of the first
WIDEST = 512  # a kernel with more inputs keeps its own axes, since a basis costs their number cubed
DAMPING = 1e-3  # of a kernel's usual gradient: a direction with less holds only rounding errors
EPSILON = 1e-8


class Moments(NamedTuple):
    """Of one parameter's gradient. Without the last two, they are Adam's."""

    mean: Array  # in the parameter's own axes
    square: Array  # in the basis
    covariance: Array | None = None  # [inputs, inputs]
    basis: Array | None = None  # its eigenvectors, as columns


class State(NamedTuple):
    steps: Array
    moments: Tree


def _matrix(kernel: Array) -> Array:
    return kernel.reshape(-1, kernel.shape[-1])


def _times(matrix: Array | None, kernel: Array) -> Array:
    return kernel if matrix is None else (matrix @ _matrix(kernel)).reshape(kernel.shape)


def _into_basis(own: Moments, kernel: Array) -> Array:
    return _times(None if own.basis is None else own.basis.T, kernel)


def _start(path: tuple[Any, ...], parameter: Array) -> Moments:
    """Only kernels and their low-rank factors have a basis."""
    names = jax.tree_util.keystr(path, simple=True, separator="/").split("/")
    zeros = jnp.zeros_like(parameter)
    is_kernel = names[-1] == "kernel" or ("kernel" in names and parameter.ndim == 2)
    if not is_kernel or (inputs := len(_matrix(parameter))) > WIDEST:
        return Moments(zeros, zeros)
    return Moments(zeros, zeros, jnp.zeros((inputs, inputs)), jnp.eye(inputs))


def _observe(own: Moments, gradient: Array, betas: tuple[float, float]) -> Moments:
    mean = betas[0] * own.mean + (1 - betas[0]) * gradient
    square = betas[1] * own.square + (1 - betas[1]) * jnp.square(_into_basis(own, gradient))
    if own.covariance is None:
        return Moments(mean, square)
    return Moments(mean, square, MEMORY * own.covariance + _matrix(gradient) @ _matrix(gradient).T, own.basis)


def _direction(own: Moments, steps: Array, betas: tuple[float, float]) -> Array:
    mean, square = own.mean / (1 - betas[0] ** steps), own.square / (1 - betas[1] ** steps)
    if own.basis is not None:
        square += DAMPING**2 * square.mean()
    return _times(own.basis, _into_basis(own, mean) / (jnp.sqrt(square) + EPSILON))


def _renew(own: Moments) -> Moments:
    """The squares are carried into the new basis as if their entries were independent."""
    if own.covariance is None or own.basis is None:
        return own
    scaled = own.covariance / (jnp.trace(own.covariance) + 1e-30) + 1e-7 * jnp.eye(len(own.basis))
    basis = jnp.linalg.eigh(scaled)[1]
    return own._replace(square=_times(jnp.square(basis.T @ own.basis), own.square), basis=basis)


def _each(function: Callable[..., Tree], *trees: Tree) -> Tree:
    return jax.tree.map(function, *trees, is_leaf=lambda node: isinstance(node, Moments))


def scale_by_soap(betas: tuple[float, float]) -> optax.GradientTransformation:
    """It stands where `optax.scale_by_adam` does, inside `renewing`."""

    def init(params: Tree) -> State:
        return State(jnp.zeros((), jnp.int32), jax.tree.map_with_path(_start, params))

    def update(gradients: Tree, state: State, params: Tree = None) -> tuple[Tree, State]:
        steps = state.steps + 1
        moments = _each(lambda own, gradient: _observe(own, gradient, betas), state.moments, gradients)
        directions = _each(lambda own: _direction(own, steps, betas), moments)
        return directions, State(steps, moments)

    return optax.GradientTransformation(init, update)


def renewing(inner: optax.GradientTransformation) -> optax.GradientTransformation:
    """Now and then finds new bases for every `scale_by_soap` inside. On a GPU each conditional waits for
    the host, so they all share one."""

    def renewed(state: Tree) -> Tree:
        return _each(lambda node: _renew(node) if isinstance(node, Moments) else node, state)

    def update(gradients: Tree, state: Tree, params: Tree = None) -> tuple[Tree, Tree]:
        directions, state = inner.update(gradients, state, params)
        nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, State))
        steps = next(node.steps for node in nodes if isinstance(node, State))
        due = (steps % EVERY == 0) | (steps == FIRST)
        return directions, jax.lax.cond(due, renewed, lambda state: state, state)

    return optax.GradientTransformation(inner.init, update)
