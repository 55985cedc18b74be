"""Subprocesses with measured time and memory. Requires Linux."""

import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

_POLL_INTERVAL_SECONDS = 0.02
_MAX_ERROR_CHARACTERS = 3000
_KB_PER_MB = 1024


@dataclass(frozen=True)
class ProcessResult:
    """The combined stdout and stderr of a finished process, and its resource usage."""

    output: str
    seconds: float
    cpu_seconds: float
    peak_mb: float  # Resident memory, including the memory-mapped image cache.
    heap_mb: float  # Anonymous memory only.

    def get_measurements(self, names: tuple[str, ...] = ("seconds", "peak_mb", "heap_mb")) -> dict[str, float]:
        """Return the fields in `names` as a dictionary."""
        return {name: getattr(self, name) for name in names}


def run_process(*command: object, **environment: str) -> ProcessResult:
    """Run `command` with additional `environment` variables, and exit with its output if it fails."""
    peak_mb = 0.0
    heap_mb = 0.0
    with tempfile.TemporaryFile("w+") as output_file:
        start_time = time.perf_counter()
        arguments = [str(argument) for argument in command]
        process = subprocess.Popen(arguments, stdout=output_file, stderr=output_file, env=os.environ | environment)
        while True:
            exited_process_id, wait_status, usage = os.wait4(process.pid, os.WNOHANG)
            if exited_process_id:
                break
            # Memory is sampled because a child's `ru_maxrss` is never less than its parent's peak.
            peak_mb = max(peak_mb, _read_memory_mb(process.pid, "VmHWM"))
            heap_mb = max(heap_mb, _read_memory_mb(process.pid, "RssAnon"))
            time.sleep(_POLL_INTERVAL_SECONDS)
        seconds = time.perf_counter() - start_time
        process.returncode = os.waitstatus_to_exitcode(wait_status)
        output_file.seek(0)
        output = output_file.read()
    if process.returncode != 0:
        sys.exit(f"{arguments} exited with status {process.returncode}:\n{output[-_MAX_ERROR_CHARACTERS:]}")
    return ProcessResult(output, seconds, usage.ru_utime + usage.ru_stime, peak_mb, heap_mb)


def run_endec(command_name: str, *arguments: object, **environment: str) -> ProcessResult:
    """Run `python -m endec.<command_name>` with `arguments` and additional `environment` variables."""
    return run_process(sys.executable, "-m", f"endec.{command_name}", *arguments, **environment)


def _read_memory_mb(process_id: int, field: str) -> float:
    """Read `field` of the process's status file in MB, or return 0 if the process has already released its memory."""
    match = re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process_id}/status").read_text())
    return int(match[1]) / _KB_PER_MB if match else 0
