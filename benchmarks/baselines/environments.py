"""The baselines' virtual environments, and running a baseline script in one."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.processes import ProcessResult, run_process
from benchmarks.result_files import BENCHMARKS_DIRECTORY

_REQUIREMENTS = {
    "tf213": ["tensorflow-cpu==2.13.1", "pillow"],
    "keras": ["tensorflow-cpu", "keras", "pillow"],
    "runtimes": ["openvino", "onnxruntime", "pillow"],
}


def ensure_environment(name: str) -> str:
    """Return the interpreter of the virtual environment `name`, creating the environment on first use."""
    directory = Path(os.environ.get("ENDEC_PEERS", BENCHMARKS_DIRECTORY / ".envs"), name)
    interpreter = str(directory / "bin" / "python")
    marker_path = directory / "ready"
    if not marker_path.exists():
        # TensorFlow 2.13 has no wheel for Python 3.12 or later.
        base_interpreter = "python3.11" if name == "tf213" else sys.executable
        subprocess.run([base_interpreter, "-m", "venv", directory], check=True)
        subprocess.run([interpreter, "-m", "pip", "install", "-q", *_REQUIREMENTS[name]], check=True)
        subprocess.run([interpreter, "-m", "pip", "uninstall", "-qy", "openvino-telemetry"], check=True)
        marker_path.touch()
    return interpreter


def run_baseline(interpreter: str, module_name: str, *arguments: object) -> ProcessResult:
    """Run the module `benchmarks.baselines.<module_name>` with `interpreter`."""
    return run_process(interpreter, "-m", f"benchmarks.baselines.{module_name}", *arguments)


def benchmark_baseline(interpreter: str, module_name: str, *arguments: object) -> dict[str, Any]:
    """Run a baseline and return the last JSON object that it printed."""
    output = run_baseline(interpreter, module_name, *arguments).output
    return json.loads(re.findall(r"^\{.*\}$", output, re.MULTILINE)[-1])
