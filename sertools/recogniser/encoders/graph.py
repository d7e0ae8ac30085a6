"""Build an ONNX graph from a checkpoint's arrays, so that an encoder runs without a deep-learning framework."""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import helper, numpy_helper

INPUT_NAME = "frames"
_ALIGNMENT = 2**16  # bytes. Tensors of at least this size are stored externally, at offsets that can be memory-mapped.


class GraphBuilder:
    """Collects the nodes of a graph whose input is `INPUT_NAME`.

    Calling the builder adds a node, and returns the name of the node's output. Arrays among the inputs become
    constants. Large ones are written at once to the open file `weights_file`, which bounds memory use.
    """

    def __init__(self, weights_file: BinaryIO, *, int8: bool) -> None:
        self.weights_file, self.int8 = weights_file, int8
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def __call__(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        output_name = f"{operator}{len(self.nodes)}"
        input_names = [x if isinstance(x, str) else self._add_constant(x) for x in inputs]
        self.nodes.append(helper.make_node(operator, input_names, [output_name], **attributes))
        return output_name

    def add_dense(self, x: str, weight: np.ndarray, bias: np.ndarray | None = None) -> str:
        """Add `x @ weight + bias`."""
        bias = np.zeros(weight.shape[1]) if bias is None else bias
        if not self.int8:
            return self("Add", self("MatMul", x, weight), bias)
        scale = np.abs(weight).max(axis=0) / 63 + 1e-12  # 7 bits, since 8 overflow on processors without VNNI
        quantized = np.rint(weight / scale).astype(np.int8)
        return self("DynamicQuantizeMatMul", x, quantized, scale, "", bias, domain="com.microsoft")

    def add_framewise_dense(self, x: str, weight: np.ndarray) -> str:
        """Add `x @ weight`, with each frame scaled by its peak, so that an outlier costs the others no precision."""
        peak = self("Add", self("ReduceMax", self("Abs", x), np.array([-1])), np.array(1e-6))
        return self("Mul", self.add_dense(self("Div", x, peak), weight), peak)

    def serialize(self, output_name: str) -> bytes:
        """Return the content of the graph's `.onnx` file."""
        inputs = [helper.make_tensor_value_info(INPUT_NAME, onnx.TensorProto.FLOAT, None)]
        outputs = [helper.make_tensor_value_info(output_name, onnx.TensorProto.FLOAT, None)]
        graph = helper.make_graph(self.nodes, "encoder", inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets).SerializeToString()

    def _add_constant(self, array: np.ndarray) -> str:
        array = array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
        name, file = f"constant{len(self.constants)}", self.weights_file
        if array.nbytes < _ALIGNMENT:
            tensor = numpy_helper.from_array(array, name)
        else:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=data_type, data_location="EXTERNAL")
            for key, value in {"location": Path(file.name).name, "offset": file.tell(), "length": array.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(array.tobytes())
        self.constants.append(tensor)
        return name
