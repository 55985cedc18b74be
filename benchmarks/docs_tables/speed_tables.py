"""Tables of throughput, latency and memory."""

import statistics

from benchmarks.docs_tables.table_registry import Rows, register_table
from benchmarks.result_files import load_result

_THROUGHPUT_KEYS = ("epoch", "step", "inference")
_DENSE_GFLOP_PER_IMAGE = 1.3  # One forward and backward pass of EnDeC with dense convolutions.

# Each entry is a throughput key, endec's precision and a baseline.
_SPEEDUP_COMPARISONS = (
    ("epoch", "bfloat16", "TensorFlow 2.13, float32"),
    ("epoch", "float32", "TensorFlow 2.13, float32"),
    ("epoch", "bfloat16", "Keras 3, bfloat16"),
    ("step", "bfloat16", "Keras 3, bfloat16"),
    ("inference", "float32", "ONNX Runtime, float32"),
    ("inference", "float32", "OpenVINO, float32"),
    ("inference", "bfloat16", "OpenVINO, bfloat16"),
)

# The titles of the cases whose stored names are not displayed as they are.
_CASE_TITLES = {
    "with the packaged EnDeC": "pretrained EnDeC",
    "with the packaged ResNet": "pretrained ResNet",
    "one": "1",
    "report of the volume": "Report of the volume",
    "report of the pictures": "Report of the images",
    "The synthetic set": "The synthetic dataset",
}


@register_table("speed")
def build_throughput_table() -> Rows:
    """Yield the throughput of every implementation, with endec first."""
    cases = load_result("speed")["contestants"]
    yield ["Images per second", "Epoch", "Step only", "Inference", "Version"]
    for name in sorted(cases, key=lambda name: not name.startswith("endec")):
        measurements = cases[name]
        yield [name, *(_format_median(measurements.get(key)) for key in _THROUGHPUT_KEYS), measurements["versions"]]


@register_table("speedups")
def build_speedup_table() -> Rows:
    """Yield endec's speedup over selected baselines."""
    cases = load_result("speed")["contestants"]
    yield ["", "endec precision", "Baseline", "Speedup"]
    for key, precision, baseline in _SPEEDUP_COMPARISONS:
        speedup = _format_speedup(cases[f"endec, {precision}"][key], cases[baseline][key])
        yield [key.capitalize(), precision, baseline, speedup]


@register_table("time_to_accuracy")
def build_time_to_accuracy_table() -> Rows:
    """Yield the training times of the paper's configuration and of `experiment=paper_fast`."""
    result = load_result("time_to_accuracy")
    paper = result["paper"]
    runs = result["seeds"].values()
    accuracies = [run["accuracy"] for run in runs]
    yield ["", "Epochs", "Test accuracy by seed", "Mean", "Minutes", "Speedup"]
    yield ["The paper's configuration in TensorFlow 2.13", paper["epochs"], "", "", f"{paper['seconds'] / 60:.0f}", ""]
    yield [
        "`experiment=paper_fast`",
        max(run["epochs"] for run in runs),
        ", ".join(f"{accuracy:.2%}" for accuracy in accuracies),
        f"{statistics.mean(accuracies):.2%}",
        f"{result['seconds'] / 60:.1f}",
        f"{paper['seconds'] / result['seconds']:.1f}",
    ]


@register_table("avx2")
def build_avx2_table() -> Rows:
    """Yield the throughput of endec and TensorFlow with both limited to AVX2."""
    cases = load_result("speed-avx2")["contestants"]
    yield ["Images per second, AVX2 only", "endec", "TensorFlow 2.13", "Speedup"]
    for key in _THROUGHPUT_KEYS:
        throughput = cases["endec, float32"][key]
        baseline_throughput = cases["TensorFlow 2.13, float32"][key]
        yield [
            key.capitalize(),
            _format_median(throughput),
            _format_median(baseline_throughput),
            _format_speedup(throughput, baseline_throughput),
        ]


@register_table("pretrained_speed")
def build_pretrained_speed_table() -> Rows:
    """Yield the inference throughput of each pretrained model in endec and in the inference runtimes."""
    cases_by_model = load_result("networks")["packaged"]
    endec_case = "endec, float32"
    header = ["Images per second"]
    for model_name in cases_by_model:
        header += [f"`{model_name}`", "Speedup of endec"]
    yield header

    for case_name in cases_by_model["packaged_endec"]:
        row = [case_name]
        for cases in cases_by_model.values():
            throughput = cases[case_name]["inference"]
            speedup = "" if case_name == endec_case else _format_speedup(cases[endec_case]["inference"], throughput)
            row += [_format_median(throughput), speedup]
        yield row

    row = ["`Classifier.predict`, from arrays to a table"]
    for cases in cases_by_model.values():
        row += [_format_median(cases[endec_case]["classifier"]), ""]
    yield row


@register_table("binary_speed")
def build_binary_speed_table() -> Rows:
    """Yield the training throughput of the binary CNNs in endec and in Keras."""
    cases_by_architecture = load_result("networks")["binary"]
    yield ["Images per second", *cases_by_architecture["standard_cnn"], "Speedup over the faster Keras"]
    for architecture, cases in cases_by_architecture.items():
        throughputs = [measurements["step"]["median"] for measurements in cases.values()]
        endec_throughput, *keras_throughputs = throughputs
        speedup = endec_throughput / max(keras_throughputs)
        yield [f"`{architecture}`", *(f"{throughput:,.0f}" for throughput in throughputs), f"{speedup:.1f}"]


@register_table("volume_commands")
def build_volume_command_table() -> Rows:
    """Yield the time and memory of volume prediction, comparison, export and segmentation training."""
    result = load_result("features")
    yield ["Command", "Time", "Peak MB"]
    for name, measurements in result["commands"].items():
        title = f"{name} of {_format_median(measurements['images'])} slices" if "images" in measurements else name
        seconds = _format_median(measurements["seconds"], decimals=1)
        yield [title, f"{seconds} s", f"{measurements['peak_mb']['median']:,.0f}"]
    for experiment, measurements in result["training"].items():
        yield [
            f"train experiment={experiment}",
            f"{_format_median(measurements['rate'])} images per second",
            _format_median(measurements["peak_mb"]),
        ]


@register_table("arithmetic")
def build_arithmetic_table() -> Rows:
    """Yield the effective GFLOP/s of a training step and of a dense matrix product."""
    measurements = load_result("speed")["contestants"]["endec, bfloat16"]
    step_gflops = _DENSE_GFLOP_PER_IMAGE * measurements["step"]["median"]
    matmul_gflops = measurements["matmul_gflops"]["median"]
    yield ["Training step, counted as dense arithmetic", "A 2048 × 2048 bfloat16 matrix product", "Ratio"]
    yield [f"{step_gflops:,.0f} GFLOP/s", f"{matmul_gflops:,.0f} GFLOP/s", f"{step_gflops / matmul_gflops:.0%}"]


@register_table("predict")
def build_predict_table() -> Rows:
    """Yield the time and memory of `endec.predict` and its baselines."""
    yield from _build_resource_table("predict")


@register_table("commands")
def build_command_table() -> Rows:
    """Yield the time and memory of each command on Crystal Clean."""
    yield from _build_resource_table("commands")


@register_table("audit_scale")
def build_audit_scale_table() -> Rows:
    """Yield the time and memory of `endec.audit` at both dataset sizes."""
    yield ["Cold-cache audit of", "Images", "Seconds", "CPU seconds", "Heap MB"]
    for name, measurements in load_result("audit_scale")["audits"].items():
        values = [measurements[key] for key in ("images", "seconds", "cpu_seconds", "heap_mb")]
        yield [_CASE_TITLES.get(name, name), *(f"{value:,}" for value in values)]


@register_table("scale")
def build_scale_table() -> Rows:
    """Yield the CPU time and memory of training and prediction at both dataset sizes."""
    yield ["Command", "CPU seconds, 21,672 images", "216,720", "Heap MB, 21,672 images", "216,720"]
    for name, measurements_by_size in load_result("scale")["commands"].items():
        row = [name]
        for key in ("cpu_seconds", "heap_mb"):
            row += [f"{measurements[key]:,}" for measurements in measurements_by_size.values()]
        yield row


@register_table("reading")
def build_reading_table() -> Rows:
    """Yield the measurements of large inputs, the viewer and the HTML reports."""
    result = load_result("reading")
    yield ["Metric", "Result"]
    for name, measurements in result["predict"].items():
        seconds = _format_median(measurements["seconds"], decimals=1)
        yield [f"`predict` on {result['pictures']:,} JPEGs: {_CASE_TITLES[name]}", f"{seconds} s"]
    for name, measurements in result["memory"].items():
        title = f"Peak memory of `predict` on large volumes: {_CASE_TITLES.get(name, name)}"
        yield [title, f"{_format_median(measurements['peak_mb'])} MB"]
    upload = result["viewer"].pop("drop")
    upload_seconds = _format_median(upload["seconds"], decimals=1)
    yield ["Viewer: from uploading 150 slices to their prediction", f"{upload_seconds} s"]
    yield ["Viewer: from one slice to the next", f"{_format_median(upload['slice_ms'])} ms"]
    for name, measurements in result["viewer"].items():
        megabytes = _format_median(measurements["mb"], decimals=1)
        seconds = _format_median(measurements["open_seconds"], decimals=1)
        yield [f"{_CASE_TITLES[name]}: size and load time", f"{megabytes} MB, {seconds} s"]


def _build_resource_table(result_name: str) -> Rows:
    """Yield the time and memory of each command in the result `result_name`."""
    yield ["Command", "Seconds", "Peak MB", "Heap MB"]
    for name, measurements in load_result(result_name)["commands"].items():
        memory_fields = [f"{measurements[key]['median']:,.0f}" for key in ("peak_mb", "heap_mb")]
        yield [name, _format_median(measurements["seconds"], decimals=1), *memory_fields]


@register_table("host_time")
def build_host_time_table() -> Rows:
    """Yield the host time of a step and of the end of an epoch."""
    yield ["", "Step, microseconds", "End of an epoch, milliseconds"]
    for name, measurements in load_result("host_time")["steps"].items():
        yield [name, _format_median(measurements["step_us"]), _format_median(measurements["epoch_end_ms"])]


@register_table("loader_speed")
def build_loader_table() -> Rows:
    """Yield the throughput of one loader process."""
    yield ["Loader", "Images per second"]
    for name, measurements in load_result("host_time")["loaders"].items():
        yield [name, _format_median(measurements["images_per_second"])]


def _format_median(summary: dict[str, float] | None, decimals: int = 0) -> str:
    """Format the median of `summary`, followed by its range unless the rounded bounds are equal."""
    if not summary:
        return ""
    median, low, high = (f"{summary[key]:,.{decimals}f}" for key in ("median", "min", "max"))
    return median if low == high else f"{median} ({low} to {high})"


def _format_speedup(throughput: dict[str, float], baseline_throughput: dict[str, float]) -> str:
    """Format the ratio of two median throughputs."""
    return f"{throughput['median'] / baseline_throughput['median']:.1f}"
