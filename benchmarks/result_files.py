"""Reading and writing of the JSON files in `results/`."""

import json
import os
import platform
import re
import subprocess
from pathlib import Path
from typing import Any

BENCHMARKS_DIRECTORY = Path(__file__).parent
RESULTS_DIRECTORY = BENCHMARKS_DIRECTORY / "results"


def get_result_path(name: str) -> Path:
    """Return the path of the result `name`, such as "speed" or "runs/paper-adam"."""
    return RESULTS_DIRECTORY / f"{name}.json"


def load_result(name: str) -> Any:
    """Load the result `name`."""
    return json.loads(get_result_path(name).read_bytes())


def save_result(name: str, result: dict[str, Any], gpu_name: str | None = None) -> None:
    """Save `result` as `name`, with the current commit and hardware unless it has those keys."""
    metadata = {"commit": get_current_commit(), "hardware": _describe_hardware(gpu_name)}
    path = get_result_path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(metadata | result, indent=1) + "\n")
    print(f"Wrote {path}")


def get_current_commit() -> str:
    """Return the abbreviated hash of the repository's HEAD."""
    command = ["git", "-C", str(BENCHMARKS_DIRECTORY), "rev-parse", "--short", "HEAD"]
    return subprocess.check_output(command, text=True).strip()


def _describe_hardware(gpu_name: str | None) -> str:
    """Describe the available CPU cores and the GPU in one line."""
    cpu_info = dict(re.findall(r"(model name|cpu family|flags)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    core_count = len(os.sched_getaffinity(0))
    cpu_name = cpu_info.get("model name", platform.machine())
    descriptions = [f"{core_count} x {cpu_name}", f"family {cpu_info.get('cpu family')}"]
    if "avx512_bf16" in cpu_info.get("flags", ""):
        descriptions.append("AVX-512 with bfloat16")
    if gpu_name:
        descriptions.append(gpu_name)
    return ", ".join(descriptions)
