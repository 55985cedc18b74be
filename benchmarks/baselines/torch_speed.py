"""Measure the CPU throughput of a training step alone and of inference, in endec or in standard PyTorch."""

import argparse
import json
import time

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.baselines.torch_endec import build_model
from benchmarks.baselines.workload import WARMUP_ITERATIONS, load_images, measure_throughput, to_rgb_float

_MATRIX_SIZE = 2048
_MATMUL_ITERATIONS = 20


def measure_matmul_gflops() -> float:
    """Measure the GFLOP/s of a dense bfloat16 matrix product, as a reference for the CPU's peak."""
    matrix = torch.randn(_MATRIX_SIZE, _MATRIX_SIZE).bfloat16()
    for _ in range(WARMUP_ITERATIONS):
        torch.matmul(matrix, matrix)
    start_time = time.perf_counter()
    for _ in range(_MATMUL_ITERATIONS):
        torch.matmul(matrix, matrix)
    return _MATMUL_ITERATIONS * 2 * _MATRIX_SIZE**3 / 1e9 / (time.perf_counter() - start_time)


def main() -> None:
    """Print the measurements as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    parser.add_argument("implementation", choices=["endec", "eager", "compile"])
    parser.add_argument("precision", choices=["bf16", "fp32"])
    args = parser.parse_args()

    pixels, targets = load_images(args.manifest, "train")
    is_endec = args.implementation == "endec"
    if is_endec:
        from endec.models import EnDeC

        model = EnDeC()
        images = torch.from_numpy(pixels)[:, None]
        optimizer = model.configure_optimizers()["optimizer"]
    else:
        model = build_model().to(memory_format=torch.channels_last)
        images = torch.from_numpy(to_rgb_float(pixels)).permute(0, 3, 1, 2)
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        if args.implementation == "compile":
            model.compile()
    autocast = torch.autocast("cpu", torch.bfloat16, enabled=args.precision == "bf16")

    def train_on_batch(x: Tensor, y: Tensor) -> None:
        """Run one optimizer step."""
        with autocast:
            loss = model.training_step((x, y)) if is_endec else F.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    batch_count = 40 if is_endec else 8
    result = {"step": measure_throughput(train_on_batch, images, torch.from_numpy(targets), batch_count=batch_count)}
    with torch.no_grad(), autocast:
        result["inference"] = measure_throughput(model, images, batch_count=batch_count)
    if is_endec and args.precision == "bf16":
        result["matmul_gflops"] = measure_matmul_gflops()
    print(json.dumps(result | {"versions": f"torch {torch.__version__}"}))


if __name__ == "__main__":
    main()
