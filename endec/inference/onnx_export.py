"""Export of a model as one ONNX graph, from grayscale images of any size to calibrated probabilities."""

import copy
import json
import logging
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from endec.data.sources.phantom import generate_phantom
from endec.errors import EndecError, import_extra
from endec.inference.model_file import HEADER_KEY, SavedModel
from endec.inference.network_outputs import run_network
from endec.io.intensity import resize_image
from endec.io.output_paths import OutputFile

_MAX_PROBABILITY_ERROR = 0.01
_OPSET_VERSION = 18  # The first in which Resize supports antialiasing.
_VERIFICATION_BATCH_SHAPES = ((1, 224, 224), (3, 512, 512), (2, 180, 301), (2, 301, 180))


class _CalibratedNetwork(nn.Module):
    """A network followed by its calibration."""

    def __init__(self, model: SavedModel) -> None:
        super().__init__()
        self.net = model.net
        self.calibration = model.calibration

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the probabilities and OOD distances for `pixels`, uint8 of shape (N, size, size)."""
        return self.calibration(run_network(self.net, pixels[:, None]))


def build_resize_graph(size: int, ir_version: int) -> Any:
    """Build the ONNX model that reproduces `resize_image`: one pass for each axis, with rounding after each.

    The vertical pass comes first only for a tall image. The names are prefixed so that they differ from those in the
    network's graph, with which this graph is merged.
    """
    onnx = import_extra("onnx", "onnx")
    bilinear = 'Resize <mode = "linear", antialias = 1, exclude_outside = 1, axes = [2, 3]>'
    return onnx.parser.parse_model(f"""
        <ir_version: {ir_version}, opset_import: ["" : {_OPSET_VERSION}]>
        resize (uint8[batch, height, width] image) => (uint8[batch, {size}, {size}] resized) {{
            resize_size = Constant <value_ints = [{size}]> ()
            resize_half = Constant <value_float = 0.5> ()
            resize_channel_axis = Constant <value_ints = [1]> ()

            resize_height = Shape <start = 1, end = 2> (image)
            resize_width = Shape <start = 2> (image)
            resize_excess_width = Sub (resize_width, resize_size)
            resize_break_even_height = Add (resize_width, resize_excess_width)
            resize_height_threshold = Max (resize_break_even_height, resize_size)
            resize_is_tall = Greater (resize_height, resize_height_threshold)
            resize_vertical_shape = Concat <axis = 0> (resize_size, resize_width)
            resize_horizontal_shape = Concat <axis = 0> (resize_height, resize_size)
            resize_first_shape = Where (resize_is_tall, resize_vertical_shape, resize_horizontal_shape)
            resize_final_shape = Concat <axis = 0> (resize_size, resize_size)

            resize_float = Cast <to = {onnx.TensorProto.FLOAT}> (image)
            resize_input = Unsqueeze (resize_float, resize_channel_axis)
            resize_first_pass = {bilinear} (resize_input, , , resize_first_shape)
            resize_first_offset = Add (resize_first_pass, resize_half)
            resize_first_rounded = Floor (resize_first_offset)
            resize_second_pass = {bilinear} (resize_first_rounded, , , resize_final_shape)
            resize_second_offset = Add (resize_second_pass, resize_half)
            resize_squeezed = Squeeze (resize_second_offset, resize_channel_axis)
            resized = Cast <to = {onnx.TensorProto.UINT8}> (resize_squeezed)
        }}""")


def _export_network_graph(module: _CalibratedNetwork) -> Any:
    """Export `module` as an ONNX model with a dynamic batch size."""
    size = module.net.size
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program: Any = torch.onnx.export(
            module,
            (torch.zeros(2, size, size, dtype=torch.uint8),),
            input_names=["pixels"],
            output_names=["probabilities", "distance"],
            dynamic_shapes=({0: "batch"},),
            opset_version=_OPSET_VERSION,
            verbose=False,
        )
    network_graph = program.model_proto
    for node in network_graph.graph.node:
        del node.metadata_props[:]  # These hold stack traces with local paths.
    return network_graph


def _measure_probability_error(serialized_graph: bytes, module: _CalibratedNetwork) -> float:
    """Return the largest absolute difference between ONNX Runtime's probabilities and torch's, on phantoms."""
    onnxruntime = import_extra("onnxruntime", "onnx")
    session = onnxruntime.InferenceSession(serialized_graph, providers=["CPUExecutionProvider"])
    rng = np.random.default_rng(0)
    absolute_errors = []
    for batch_size, height, width in _VERIFICATION_BATCH_SHAPES:
        phantoms = [generate_phantom("glioma", rng) for _ in range(batch_size)]
        images = np.stack([resize_image(phantom, max(height, width))[:height, :width] for phantom in phantoms])
        resized_images = np.stack([resize_image(image, module.net.size) for image in images])
        with torch.no_grad():
            expected, _ = module(torch.from_numpy(resized_images))
        (actual,) = session.run(["probabilities"], {"image": images})
        absolute_errors.append(np.abs(actual - expected.numpy()).max())
    return float(np.max(absolute_errors))


def export_onnx(model: SavedModel, output_file: OutputFile) -> float:
    """Write `model` to `output_file` if the ONNX graph agrees with it, and return the largest probability error."""
    onnx = import_extra("onnx", "onnx")
    import_extra("onnxscript", "onnx")
    module = copy.deepcopy(_CalibratedNetwork(model)).cpu().eval()
    network_graph = _export_network_graph(module)
    resize_graph = build_resize_graph(model.net.size, network_graph.ir_version)
    graph = onnx.compose.merge_models(resize_graph, network_graph, [("resized", "pixels")])
    metadata = {"classes": json.dumps(model.classes), HEADER_KEY: json.dumps(model.build_header())}
    onnx.helper.set_model_props(graph, metadata)
    serialized_graph = graph.SerializeToString()
    probability_error = _measure_probability_error(serialized_graph, module)
    if not probability_error <= _MAX_PROBABILITY_ERROR:  # NaN fails too.
        raise EndecError(
            f"The ONNX model differs from the torch model by {probability_error:.3g} in probability, which exceeds "
            f"{_MAX_PROBABILITY_ERROR}, so {output_file.path} was not written."
        )
    with output_file.open() as file:
        file.write(serialized_graph)
    return probability_error
