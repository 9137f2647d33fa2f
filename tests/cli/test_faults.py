"""Fault tolerance: killed processes, concurrent runs, corrupt cache files, and full or read-only disks."""

import errno
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from support import (
    COMMAND,
    ROOT,
    SMALL_DEMO_FLAGS,
    drop_timings,
    run_cli,
    run_cli_json,
    run_cli_subprocess,
    run_shell,
    write_file,
)

from recsys_core.storage import npz

COMPARE = f"compare {SMALL_DEMO_FLAGS} --models baseline-sui,knn-baseline-sui,svd"
# The real command, which logs each stage that it stores and is killed just before a chosen stage's file is renamed.
INSTRUMENTED_COMMAND = """
import os, signal, sys
from pathlib import Path
from ursim.main import run

remaining, replace = int(sys.argv.pop(1)), Path.replace

def replace_and_log(self, target):
    global remaining
    if Path(target).suffix == ".npz":
        if not remaining:
            os.kill(os.getpid(), signal.SIGKILL)
        remaining -= 1
        with open("stored.log", "a") as log:
            print(Path(target).name, file=log)
    return replace(self, target)

Path.replace = replace_and_log
run()
"""


def start_instrumented_command(stages_before_kill=-1):
    command = [
        sys.executable,
        "-c",
        INSTRUMENTED_COMMAND,
        str(stages_before_kill),
        *COMPARE.split(),
        "--format",
        "json",
    ]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def count_stored_stages():
    return Counter(Path("stored.log").read_text().split())


def list_cache_files():
    return sorted(Path("data/cache").glob("*.npz"))


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def test_after_a_kill_at_each_stage_a_rerun_resumes():
    expected, kill_count = drop_timings(run_cli_json(f"{COMPARE} --data-dir clean --results-dir clean")), 0
    while True:
        with start_instrumented_command(1) as run:
            output = run.stdout.read()
        if run.returncode != -signal.SIGKILL:
            break
        kill_count += 1
    assert drop_timings(json.loads(output)) == expected
    assert kill_count == len(list_cache_files()) - 1 > 7
    assert set(count_stored_stages().values()) == {1}
    assert run_cli_json("results")


def test_eight_concurrent_processes_compute_each_stage_once():
    expected = drop_timings(run_cli_json(f"{COMPARE} --data-dir clean --results-dir clean"))
    for run in [start_instrumented_command() for _ in range(8)]:
        assert drop_timings(json.loads(run.communicate()[0])) == expected
        assert run.returncode == 0
    assert set(count_stored_stages().values()) == {1}
    assert len(list(Path("results").glob("*/report.html"))) == 8


@pytest.mark.parametrize("corruption", ["truncate", "flip", "empty"])
def test_corrupt_cache_files_are_rebuilt(corruption):
    command = f"{COMPARE} --predictions p.csv"
    expected, predictions = drop_timings(run_cli_json(command)), Path("p.csv").read_bytes()
    for path in list_cache_files():
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 4
        path.write_bytes({"truncate": content[: len(content) // 2], "flip": content, "empty": b""}[corruption])
    assert drop_timings(run_cli_json(command)) == expected
    assert Path("p.csv").read_bytes() == predictions


def test_no_flipped_bit_gives_a_wrong_array():
    path, arrays = Path("entry.npz"), {"a": np.arange(9.0), "b": np.arange(5)}
    npz.save(path, {"k": 1}, arrays)
    content = path.read_bytes()
    for offset in range(len(content)):
        write_file(
            f"{offset}.npz", content[:offset] + bytes([content[offset] ^ 1 << offset % 8]) + content[offset + 1 :]
        )
        try:
            header, actual = npz.load(Path(f"{offset}.npz"))
        except npz.CorruptFileError:
            continue
        np.testing.assert_equal((header, actual), ({"k": 1}, arrays))


def test_a_full_disk_is_reported_and_earlier_results_stay_intact():
    run_cli(COMPARE)
    before = read_files("results")
    result = run_cli_subprocess(
        f"{COMPARE} --seed 1", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
    )
    assert (result.returncode, "Traceback" in result.stderr, "--data-dir" in result.stderr) == (4, False, True)

    assert before.items() <= read_files("results").items()
    assert not list(Path().rglob("*.partial"))


def test_a_full_cache_disk_does_not_change_the_results(monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(np.lib.format, "write_array_header_1_0", raise_disk_full)
    result = run_cli(f"{COMPARE} --format json")
    assert result.stderr.count("No space left") == 1
    assert drop_timings(json.loads(result.stdout)) == drop_timings(run_cli_json(f"{COMPARE} --cache-size 0"))
    assert not list(Path().rglob("*.partial"))


@pytest.mark.parametrize("clear_command", ["ursim cache --clear", "rm -r data"])
def test_clearing_the_cache_does_not_stop_a_run(monkeypatch, clear_command):
    expected, write_header = (
        drop_timings(run_cli_json(f"{COMPARE} --cache-size 0")),
        np.lib.format.write_array_header_1_0,
    )
    call_indices = iter(range(3))

    def clear_during_write(*arguments):
        if next(call_indices, None) == 2:
            run_shell(clear_command)
        write_header(*arguments)

    monkeypatch.setattr(np.lib.format, "write_array_header_1_0", clear_during_write)
    assert drop_timings(run_cli_json(COMPARE)) == expected


@pytest.mark.parametrize("redirection", ["|", "2>&1 |"])
def test_the_report_is_saved_when_the_output_pipe_is_closed(redirection):
    run_shell(f"ursim {COMPARE} {redirection} true")
    assert len(list(Path("results").glob("*/report.html"))) == 1


def run_unprivileged(command, **options):
    """Drops root's CAP_DAC_OVERRIDE, so that file permissions apply."""
    if os.geteuid() == 0:
        if not shutil.which("setpriv"):
            pytest.skip("root cannot give up its rights without setpriv")
        command = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override", *command]
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.mark.parametrize(("directory", "exit_code"), [("data", 0), ("data/cache", 0), ("results", 4)])
def test_a_read_only_directory_is_reported_and_is_fatal_only_for_results(directory, exit_code):
    Path(directory).mkdir(0o555, parents=True)
    result = run_unprivileged([*COMMAND, "baseline", *SMALL_DEMO_FLAGS.split()])
    assert result.returncode == exit_code
    assert "Permission denied" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_read_only_install_runs_with_no_writable_home():
    for package in ("recsys_core", "cli/ursim", "configs"):
        shutil.copytree(ROOT / package, Path("site", Path(package).name), ignore=shutil.ignore_patterns("__pycache__"))
    for directory in Path("site").glob("**"):
        directory.chmod(0o555)
    site = str(Path("site").absolute())
    environment = os.environ | {"PYTHONPATH": site, "HOME": site, "XDG_CACHE_HOME": site, "NUMBA_CACHE_DIR": ""}
    result = run_unprivileged([*COMMAND, "baseline", *SMALL_DEMO_FLAGS.split(), "--format", "json"], env=environment)
    assert "Set NUMBA_CACHE_DIR" in result.stderr
    assert drop_timings(json.loads(result.stdout)) == drop_timings(
        run_cli_json(f"baseline {SMALL_DEMO_FLAGS} --cache-size 0")
    )


def test_ctrl_c_stops_a_run_cleanly():
    command = [*COMMAND, "compare", "--models", "svd", "--epochs", "100000", "--factors", "400"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        run.stderr.readline()
        run.send_signal(signal.SIGINT)
        assert "Stopped" in run.stderr.read()
    assert run.returncode == 130


def test_clearing_the_cache_deletes_only_cache_entries():
    run_cli(f"preprocess {SMALL_DEMO_FLAGS}")
    for name in ("data/ml-1m.zip", "data/cache/mine.npz", "data/cache/notes/result.npz"):
        write_file(name, "mine")
    run_cli(COMPARE)
    assert {row["stage"] for row in run_cli_json("cache")} == {"dataset", "biases", "profiles", "similarity", "result"}
    run_cli("cache --clear")
    assert run_cli_json("cache") == []
    assert {path.name for path in read_files("data")} == {"ml-1m.zip", "mine.npz", "result.npz", "preprocess.yaml"}


def test_a_sweep_stays_under_the_cache_size():
    command = f"knn {SMALL_DEMO_FLAGS} --seed {','.join(map(str, range(15)))}"
    assert drop_timings(run_cli_json(f"{command} --cache-size 150kB")) == drop_timings(
        run_cli_json(f"{command} --cache-size 0")
    )
    assert 0 < sum(row["bytes"] for row in run_cli_json("cache")) <= 150_000
