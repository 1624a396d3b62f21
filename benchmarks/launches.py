"""What an online iteration asks of a GPU, one thing after another. It needs no GPU, and trains nothing.

Each loop trip is at least a launch, and each conditional or blocking transfer is a wait for the host.
"""

import argparse
import collections
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.mlir import ir

from benchmarks import command, traffic
from benchmarks.command import Result
from benchmarks.live import Live
from benchmarks.workloads import Workloads
from tokwm_jax.core.types import Tree
from tokwm_jax.runs.config import Config

WARM_UP = 2  # iterations: the first opens an expert, and gives the tokenizer its codes


def _inside(operation: Any) -> Iterator[Any]:
    return (each.operation for region in operation.regions for block in region for each in block)


def _trips(loop: Any) -> int:
    """JAX writes a scan as a count from 0 up to a constant."""
    test = [each.operation for each in loop.regions[0].blocks[0]]
    if [each.name for each in test] != ["stablehlo.constant", "stablehlo.compare", "stablehlo.return"]:
        raise ValueError(f"the data decide how long the loop at {loop.location} runs")
    return int(np.array(ir.DenseIntElementsAttr(test[0].attributes["value"])))


def _branches(operation: Any) -> bool:
    """Whether it chooses at run time. A choice by platform has a constant index, or one branch left."""
    if operation.name != "stablehlo.case" or len(operation.regions) == 1:
        return False
    return getattr(operation.operands[0].owner, "name", None) != "stablehlo.constant"


def serial_work(function: Callable[..., Tree], *arguments: Tree) -> collections.Counter[str]:
    """The loop trips and conditionals of one call, as lowered for CUDA. Every branch counts as taken."""
    module = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).compiler_ir()
    functions, counts = ir.SymbolTable(module.operation), collections.Counter[str]()

    def visit(operation: Any, times: int) -> None:
        if operation.name == "func.call":
            operation = functions[operation.attributes["callee"].value]
        elif operation.name == "stablehlo.while":
            times *= _trips(operation)
            counts["loop_trips"] += times
        elif _branches(operation):
            counts["conditionals"] += times
        for each in _inside(operation):
            visit(each, times)

    visit(functions["main"], 1)
    return counts


def _blank(shape: jax.ShapeDtypeStruct) -> jax.Array:
    """Action 0 is legal everywhere, and a priority must be above 0."""
    return jnp.full(shape.shape, jnp.issubdtype(shape.dtype, jnp.floating), shape.dtype)


class StandIn:
    """Takes the place of a compiled step. It is one dispatch too, but gives blanks and compiles at once."""

    def __init__(self, owner: Any, name: str, answer: Callable[..., Tree]) -> None:
        """`answer(blanks, *arguments)` gives the step's result."""
        self.step, self.arguments = getattr(owner, name), tuple[Tree, ...]()

        @jax.jit
        def cheap(*arguments: Tree) -> Tree:
            shapes = jax.eval_shape(self.step, *arguments)
            return answer(jax.tree.map(_blank, shapes), *arguments)

        def call(*arguments: Tree) -> Tree:
            self.arguments = arguments
            return cheap(*arguments)

        setattr(owner, name, call)


def count(config: Config) -> dict[str, int]:
    live = Live(config, Workloads(config).untrained())
    act = StandIn(live.agent, "_compiled_act", lambda blanks, *_: blanks)
    update = StandIn(live.agent.single, "compiled_update", lambda blanks, _, state, *__: (state, *blanks[1:]))
    live.run(WARM_UP)
    acting, updating = (serial_work(each.step, *each.arguments) for each in (act, update))
    serial = {name: live.unroll * acting[name] + updating[name] for name in ("loop_trips", "conditionals")}
    return serial | traffic.count(live.iterate)


def measure(config: Config, options: argparse.Namespace) -> Result:
    return {"counts": count(config)}


def describe(result: Result) -> str:
    return "\n".join(f"{name.replace('_', ' ')}: {number}" for name, number in result["counts"].items())


if __name__ == "__main__":
    command.main(command.parser("launches", __doc__), measure, describe)
