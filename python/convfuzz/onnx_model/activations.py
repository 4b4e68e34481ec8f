"""The nodes of each activation, as exporters write them."""

from __future__ import annotations

from typing import NamedTuple


class Source(str):
    """An attribute that is an expression, and not a value."""

    def __repr__(self) -> str:
        return str(self)


class Node(NamedTuple):
    operator: str
    # "y" is the activation's input, "last" the newest value, and a number a constant.
    operands: tuple[str | float, ...] = ("last",)
    # The attributes that take the values of the stage's constant, in order.
    from_constant: tuple[str, ...] = ()
    approximate: str | None = None


RAMP = Node("HardSigmoid", from_constant=("alpha", "beta"))
GATE = Node("Mul", ("y", "last"))
ACTIVATIONS = {
    "relu": [Node("Relu")],
    "leaky_relu": [Node("LeakyRelu", from_constant=("alpha",))],
    "sigmoid": [Node("Sigmoid")],
    "tanh": [Node("Tanh")],
    "hard_sigmoid": [RAMP],
    "elu": [Node("Elu", from_constant=("alpha",))],
    "hard_swish": [Node("HardSwish")],
    "hard_gate": [RAMP, GATE],
    "silu": [Node("Sigmoid"), GATE],
    "mish": [Node("Softplus"), Node("Tanh"), GATE],
    "gelu": [Node("Gelu")],
    "gelu_tanh": [Node("Gelu", approximate="tanh")],
    "gelu_erf": [Node("Div", ("y", 2**0.5)), Node("Erf"), Node("Add", ("last", 1)), GATE, Node("Mul", ("last", 0.5))],
}
