"""A `Network` as an ONNX graph, for sequences that all have one length and so need no mask.

In int8, each token is scaled by itself. ONNX Runtime's own dynamic quantisation takes one scale for a whole batch,
which would make a text's vector depend on the texts beside it, and has twice the error.
"""

from typing import Literal

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from hf_pairs.inference.converted.network import Activation, Network

Value = str  # the name of a tensor in the graph
WeightType = Literal["fp32", "int8", "uint8"]

_RUNTIME_OPERATORS = "com.microsoft"
_OPERATOR_SETS = {"": 20, _RUNTIME_OPERATORS: 1}
_FILE_VERSION = 9
_LEVELS = np.float32(127)  # on each side of zero
_ZERO = np.uint8(128)
_SMALLEST_SCALE = np.float32(1e-12)
_SEQUENCE_AXIS, _LAST_AXIS = np.array([1]), np.array([-1])


def build_graph(network: Network, weight_type: WeightType) -> bytes:
    """The ONNX model that takes `network.inputs` and gives [sequences, outputs], with weights of this type."""
    return _Builder(network, weight_type).build()


class _Builder:
    def __init__(self, network: Network, weight_type: WeightType) -> None:
        self.shape = network.shape
        self.weights = network.weights
        self.weight_type = weight_type
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.inputs = {"tokens": ["sequences", "length", self.weights["words"].shape[1]]}
        if "distances" in self.weights:
            self.inputs["bias"] = [1, self.shape.heads, "length", "length"]

    def build(self) -> bytes:
        output = self._head(self._pooled(self._encoder()))
        inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, axes) for name, axes in self.inputs.items()]
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, ["sequences", "outputs"])]
        graph = helper.make_graph(self.nodes, "network", inputs, outputs, self.constants)
        operators = [helper.make_opsetid(*entry) for entry in _OPERATOR_SETS.items()]
        return helper.make_model(graph, opset_imports=operators, ir_version=_FILE_VERSION).SerializeToString()

    def _encoder(self) -> Value:
        hidden = self._norm("tokens", "norm")
        if "projection.weight" in self.weights:
            hidden = self._exact_linear(hidden, "projection")
        layers = []
        for number in range(self.shape.layers):
            hidden = self._layer(hidden, number)
            layers.append(hidden)
        if len(self.shape.mix) == 1:
            return hidden
        top_layers = zip(layers[-len(self.shape.mix) :], self.shape.mix, strict=True)
        return self._node("Sum", *(self._node("Mul", layer, np.float32(weight)) for layer, weight in top_layers))

    def _layer(self, hidden: Value, number: int) -> Value:
        attended = self._linear(self._attention(hidden, f"{number}.attention_in"), f"{number}.attention_out")
        hidden = self._norm(self._node("Add", attended, hidden), f"{number}.attention_norm")
        wide = self._activate(self._linear(hidden, f"{number}.up"), self.shape.activation)
        narrow = self._linear(wide, f"{number}.down")
        return self._norm(self._node("Add", narrow, hidden), f"{number}.norm")

    def _attention(self, hidden: Value, name: str) -> Value:
        parts = [f"{name}.{part}" for part in ("query", "key", "value")]
        self.nodes.append(helper.make_node("Split", [self._product(hidden, name)], parts, axis=-1, num_outputs=3))
        no_mask = ""
        score_bias = [no_mask, "bias"] if "bias" in self.inputs else []
        inputs: list[Value | np.ndarray] = [*parts, self.weights[f"{name}.bias"], *score_bias]
        return self._node("MultiHeadAttention", *inputs, num_heads=self.shape.heads, domain=_RUNTIME_OPERATORS)

    def _pooled(self, hidden: Value) -> Value:
        if self.shape.pooling == "cls":
            return self._node("Gather", hidden, np.int64(0), axis=1)
        if self.shape.pooling == "max":
            return self._node("ReduceMax", hidden, _SEQUENCE_AXIS, keepdims=0)
        # ReduceMean would add the tokens in an order that depends on the size of the batch.
        tokens_last = self._node("Transpose", hidden, perm=[0, 2, 1])
        return self._node("Flatten", self._node("GlobalAveragePool", tokens_last))

    def _head(self, vectors: Value) -> Value:
        for number, activation in enumerate(self.shape.head):
            vectors = self._activate(self._exact_linear(vectors, f"head.{number}"), activation)
        return self._node("LpNormalization", vectors) if self.shape.normalize else vectors

    def _linear(self, values: Value, name: str) -> Value:
        return self._node("Add", self._product(values, name), self.weights[f"{name}.bias"])

    def _exact_linear(self, values: Value, name: str) -> Value:
        product = self._node("MatMul", values, self.weights[f"{name}.weight"].T)
        return self._node("Add", product, self.weights[f"{name}.bias"])

    def _product(self, values: Value, name: str) -> Value:
        weight = self.weights[f"{name}.weight"]
        if self.weight_type == "fp32":
            return self._node("MatMul", values, weight.T)

        largest = self._node("ReduceMax", self._node("Abs", values), _LAST_AXIS)
        token_scales = self._node("Max", largest, _SMALLEST_SCALE)
        tokens = self._node("QuantizeLinear", self._node("Div", values, token_scales), 1 / _LEVELS, _ZERO)

        weight_scales = np.maximum(np.abs(weight).max(axis=1), _SMALLEST_SCALE) / _LEVELS
        zero = _ZERO if self.weight_type == "uint8" else np.int8(0)
        integers = (np.rint(weight / weight_scales[:, None]) + zero).astype(self.weight_type)
        inputs = [tokens, integers.T, 1 / _LEVELS, weight_scales, _ZERO, zero]
        product = self._node("MatMulIntegerToFloat", *inputs, domain=_RUNTIME_OPERATORS)
        return self._node("Mul", product, token_scales)

    def _norm(self, values: Value, name: str) -> Value:
        scale, shift = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return self._node("LayerNormalization", values, scale, shift, epsilon=self.shape.epsilon)

    def _activate(self, values: Value, activation: Activation) -> Value:
        if activation == "gelu_tanh":
            return self._node("Gelu", values, approximate="tanh")
        return self._node(activation.title(), values)

    def _node(
        self, operator: str, *inputs: Value | np.ndarray | np.generic, domain: str = "", **settings: object
    ) -> Value:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = f"{operator}.{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], None, None, domain, None, **settings))
        return output

    def _constant(self, value: np.ndarray | np.generic) -> Value:
        name = f"constant.{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name
