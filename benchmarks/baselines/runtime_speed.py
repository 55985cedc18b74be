"""Measure the inference throughput of an ONNX model in ONNX Runtime or OpenVINO."""

import argparse
import json
from typing import Any

import numpy as np

from benchmarks.baselines.workload import load_images, measure_throughput, to_rgb_float


def benchmark_onnxruntime(model_path: str, images: np.ndarray) -> dict[str, Any]:
    """Measure the images per second of ONNX Runtime."""
    import onnxruntime

    session = onnxruntime.InferenceSession(model_path)
    throughput = measure_throughput(lambda x: session.run(None, {"x": x}), images)
    return {"inference": throughput, "versions": onnxruntime.__version__}


def benchmark_openvino(model_path: str, images: np.ndarray, precision: str) -> dict[str, Any]:
    """Measure the images per second of OpenVINO with `precision`, which is "f32" or "bf16"."""
    import openvino

    model = openvino.Core().compile_model(model_path, "CPU", {"INFERENCE_PRECISION_HINT": precision})
    return {"inference": measure_throughput(model, images), "versions": openvino.__version__.split("-")[0]}


def main() -> None:
    """Print the measurements as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    parser.add_argument("model_path")
    parser.add_argument("channels", type=int, help="the number of input channels of the model")
    parser.add_argument("runtime", choices=["onnxruntime", "openvino"])
    parser.add_argument("--precision", choices=["f32", "bf16"], default="f32", help="applies to OpenVINO only")
    args = parser.parse_args()

    images, _ = load_images(args.manifest, "train")
    images = to_rgb_float(images).transpose(0, 3, 1, 2)[:, : args.channels].copy()
    if args.runtime == "onnxruntime":
        result = benchmark_onnxruntime(args.model_path, images)
    else:
        result = benchmark_openvino(args.model_path, images, args.precision)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
