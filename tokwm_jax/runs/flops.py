"""A function's matrix work, counted from its jaxpr."""

import collections
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
from jax.extend import core
from jax.interpreters import partial_eval

from tokwm_jax.core import devices


class Product(NamedTuple):
    """`batch` times [rows, inner] @ [inner, columns]. A convolution counts as its patches' product."""

    batch: int
    rows: int
    inner: int
    columns: int

    @property
    def flops(self) -> int:
        return 2 * math.prod(self)


class MatrixWork(NamedTuple):
    flops: int
    largest: Product  # of the plain matrix products; it is empty if there are none


def count(function: Callable[..., Any], *arguments: Any) -> MatrixWork:
    """Only products whose result is used count, and none that stands in for elementwise work. Nor do those
    that the data may skip: the scoring of changed tokens."""
    traced = jax.make_jaxpr(function, axis_env=[(devices.AXIS, 1)])(*arguments).jaxpr
    used, _ = partial_eval.dce_jaxpr(traced, [True] * len(traced.outvars))
    times: collections.Counter[Product] = collections.Counter()
    for product, repeats in _products(used, 1):
        times[product] += repeats
    plain = [product for product in times if product.batch == 1]
    total = sum(product.flops * repeats for product, repeats in times.items())
    largest = max(plain, key=lambda each: (each.flops, each.rows, each.columns), default=Product(1, 0, 0, 0))
    return MatrixWork(total, largest)


def _products(jaxpr: Any, repeats: int) -> Iterator[tuple[Product, int]]:
    for equation in jaxpr.eqns:
        shapes, name = [variable.aval.shape for variable in equation.invars], equation.primitive.name
        if name == "cond" or "elementwise" in str(equation.source_info.name_stack):
            continue
        if name == "dot_general":
            (contracted, _), (batched, _) = equation.params["dimension_numbers"]
            inner, batch = (math.prod(shapes[0][axis] for axis in axes) for axes in (contracted, batched))
            rows, columns = (math.prod(shape) // inner // batch for shape in shapes)
            yield Product(batch, rows, inner, columns), repeats
        elif name == "conv_general_dilated":
            columns = shapes[1][equation.params["dimension_numbers"].rhs_spec[0]]
            rows = equation.outvars[0].aval.size // columns
            yield Product(1, rows, math.prod(shapes[1]) // columns, columns), repeats
        for inside in core.jaxprs_in_params(equation.params):
            yield from _products(inside, repeats * equation.params.get("length", 1))
