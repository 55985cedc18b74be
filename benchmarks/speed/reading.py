"""Measure reading large inputs, the viewer and the HTML reports. Requires Linux, Chromium and the test extra."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from playwright.sync_api import Browser, sync_playwright
from scipy.ndimage import zoom

from benchmarks.processes import run_process
from benchmarks.result_files import save_result
from benchmarks.speed.interleaving import Measurements, run_interleaved

_TYPICAL_VOLUME_SHAPE = (256, 256, 150)
_LARGE_VOLUME_SHAPE = (1024, 1024, 20)  # Few slices keep the inference time short.
_DISCARD_CSV = ("--csv", os.devnull)
_USE_RESNET = ("--model", "packaged_resnet")
_UPLOAD_DELAY_SECONDS = 2
_PREDICTION_TIMEOUT_MS = 120_000
_SORT_ORDERS = ("name", "finding")

# Runs `endec.predict`. A nonzero first argument simulates a machine with that number of CPUs.
_PREDICT_CODE = """
import sys
_, cpu_count, *argv = sys.argv
import endec.runtime.parallel, endec.predict
if int(cpu_count):
    endec.runtime.parallel.get_cpu_count = lambda: int(cpu_count)
sys.exit(endec.predict.main(argv))
"""

# Returns the mean milliseconds that the viewer needs to display the next slice.
_SLICE_LATENCY_SCRIPT = """async () => {
    const sliceCount = 100;
    const startTime = performance.now();
    for (let index = 0; index < sliceCount; index++) {
        showSlice(index);
        await document.getElementById("image").decode();
    }
    return (performance.now() - startTime) / sliceCount;
}"""


def write_resampled_volume(source_path: Path, shape: tuple[int, int, int], output_path: Path) -> Path:
    """Resample the NIfTI volume at `source_path` to `shape`, and return `output_path`."""
    image = nibabel.load(source_path)
    zoom_factors = np.divide(shape, image.shape)
    voxels = zoom(image.get_fdata(dtype=np.float32), zoom_factors, order=1)
    # Without noise, an upsampled volume compresses better than a real one.
    voxels += np.abs(np.random.default_rng(0).normal(0, voxels.max() / 100, shape))
    affine = image.affine @ np.diag([*(1 / zoom_factors), 1])
    nibabel.save(nibabel.Nifti1Image(voxels.astype(np.int16), affine), output_path)
    return output_path


def create_symlink_directory(paths: list[Path], directory: Path) -> Path:
    """Create `directory` with one numbered symlink per entry of `paths`, and return it."""
    directory.mkdir()
    for index, path in enumerate(paths):
        (directory / f"{index}{''.join(path.suffixes)}").symlink_to(path.absolute())
    return directory


def measure_predict(*arguments: object, cpu_count: int = 0) -> Measurements:
    """Measure `endec.predict`, simulating `cpu_count` CPUs unless it is 0."""
    process = run_process(sys.executable, "-c", _PREDICT_CODE, cpu_count, *arguments)
    return process.get_measurements(("seconds", "cpu_seconds", "peak_mb"))


def measure_viewer(browser: Browser, volume_path: Path) -> Measurements:
    """Measure the time from selecting `volume_path` in the viewer to its displayed prediction, and per slice."""
    command = [sys.executable, "-m", "endec.view", "--port", "0", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            page = browser.new_page()
            page.goto(re.search(r"http://\S+", server.stdout.readline())[0])
            time.sleep(_UPLOAD_DELAY_SECONDS)
            start_time = time.perf_counter()
            page.set_input_files("#files", volume_path)
            page.wait_for_selector("#image[src]", timeout=_PREDICTION_TIMEOUT_MS)
            seconds = time.perf_counter() - start_time
            return {"seconds": seconds, "slice_ms": page.evaluate(_SLICE_LATENCY_SCRIPT)}
        finally:
            server.terminate()


def measure_report(browser: Browser, report_path: Path) -> Measurements:
    """Measure the size of an HTML report, and the times to open it and to sort its entries."""
    page = browser.new_page()
    start_time = time.perf_counter()
    page.goto(report_path.as_uri())
    page.wait_for_selector("#image[src]")
    load_time = time.perf_counter()
    for sort_order in _SORT_ORDERS:
        page.select_option("#sort", sort_order)
        page.evaluate("new Promise(requestAnimationFrame)")
    return {
        "mb": report_path.stat().st_size / 1e6,
        "open_seconds": load_time - start_time,
        "sort_seconds": (time.perf_counter() - load_time) / len(_SORT_ORDERS),
    }


def benchmark_predict(image_directory: Path, round_count: int) -> dict[str, Measurements]:
    """Measure both pretrained models on `image_directory`."""
    endec_case = {"with the packaged EnDeC": lambda: measure_predict(image_directory)}
    resnet_case = {"with the packaged ResNet": lambda: measure_predict(image_directory, *_USE_RESNET)}
    return run_interleaved(endec_case, round_count) | run_interleaved(resnet_case, round_count=1)


def benchmark_memory(source_path: Path, volume_count: int, work_directory: Path) -> dict[str, Measurements]:
    """Measure how the memory of `endec.predict` grows with the numbers of large volumes and of threads."""
    volume_path = write_resampled_volume(source_path, _LARGE_VOLUME_SHAPE, work_directory / "large.nii")
    volume_directory = create_symlink_directory([volume_path] * volume_count, work_directory / "volumes")
    cases = {
        "one": lambda: measure_predict(volume_path, *_DISCARD_CSV, cpu_count=2),
        f"{volume_count}, 2 threads": lambda: measure_predict(volume_directory, *_DISCARD_CSV, cpu_count=2),
        f"{volume_count}, 16 threads": lambda: measure_predict(volume_directory, *_DISCARD_CSV, cpu_count=16),
    }
    return run_interleaved(cases, round_count=1)


def benchmark_browser(volume_path: Path, image_directory: Path, work_directory: Path) -> dict[str, Measurements]:
    """Measure the viewer and the HTML reports in Chromium."""
    volume_report_path = work_directory / "volume.html"
    image_report_path = work_directory / "images.html"
    measure_predict(volume_path, *_DISCARD_CSV, "--report", volume_report_path)
    measure_predict(image_directory, *_DISCARD_CSV, "--report", image_report_path)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        cases = {
            "drop": lambda: measure_viewer(browser, volume_path),
            "report of the volume": lambda: measure_report(browser, volume_report_path),
            "report of the pictures": lambda: measure_report(browser, image_report_path),
        }
        return run_interleaved(cases, round_count=1)


def run_benchmarks(dataset_root: Path, source_path: Path, work_directory: Path, *, is_quick: bool) -> dict[str, Any]:
    """Create the inputs in `work_directory` and return all measurements."""
    image_count = 48 if is_quick else 3000
    volume_count = 3 if is_quick else 64
    jpeg_paths = sorted(dataset_root.rglob("*.jpg"))
    step = max(1, len(jpeg_paths) // image_count)
    image_directory = create_symlink_directory(jpeg_paths[::step][:image_count], work_directory / "images")
    volume_path = write_resampled_volume(source_path, _TYPICAL_VOLUME_SHAPE, work_directory / "volume.nii.gz")

    # The first run of each model compiles its kernels.
    measure_predict(volume_path)
    measure_predict(volume_path, *_USE_RESNET)
    return {
        "pictures": image_count,
        "volumes": volume_count,
        "predict": benchmark_predict(image_directory, round_count=1 if is_quick else 2),
        "memory": benchmark_memory(source_path, volume_count, work_directory),
        "viewer": benchmark_browser(volume_path, image_directory, work_directory),
    }


def main() -> None:
    """Run the benchmark and save `reading.json`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, metavar="CRYSTAL_CLEAN")
    parser.add_argument("volume", type=Path, help="a NIfTI head volume, which is resampled to the required sizes")
    parser.add_argument("--quick", action="store_true", help="use small inputs, and print the result without saving it")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as work_directory:
        result = run_benchmarks(args.root, args.volume, Path(work_directory), is_quick=args.quick)
    if args.quick:
        print(json.dumps(result))
    else:
        save_result("reading", result)


if __name__ == "__main__":
    main()
