"""Measures time and peak memory."""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

# Runs in a small intermediate process, because a child inherits its parent's peak memory.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def time_call(function, *arguments, clock=time.perf_counter):
    """Returns the seconds that `function(*arguments)` takes on `clock`, and its result."""
    start = clock()
    result = function(*arguments)
    return clock() - start, result


def measure_latency_ms(function, inputs):
    """The median time of `function` over `inputs`, after one warm-up call."""
    function(inputs[0])
    return 1000 * np.median([time_call(function, argument)[0] for argument in inputs])


def get_peak_memory_bytes():
    # On Linux, ru_maxrss is inherited from the parent process and VmHWM is not.
    if sys.platform == "linux":
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure_process(command, **subprocess_options):
    """The wall-clock seconds and peak bytes of `command`, including its start-up."""
    seconds, peak = subprocess.check_output([sys.executable, "-c", _LAUNCHER, *command], **subprocess_options).split()
    return {"seconds": float(seconds), "memory": int(peak) * (1024 if sys.platform == "linux" else 1)}


def run_job(jobs):
    """Calls `jobs[JOB](DIRECTORY)` for the command line `JOB DIRECTORY`, and prints its measurements as JSON."""
    measurements = jobs[sys.argv[1]](Path(sys.argv[2]))
    # A peer's progress bar may not have ended its line.
    print("\n" + json.dumps({"memory": get_peak_memory_bytes(), **measurements}))
