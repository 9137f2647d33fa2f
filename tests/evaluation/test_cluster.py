"""A real scheduler and worker processes on loopback, each in its own directory."""

import gc
import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import (
    COMMAND,
    ROOT,
    SMALL_DEMO_FLAGS,
    drop_timings,
    get_cli_error,
    run_cli,
    run_cli_json,
    write_file,
    write_frames,
)

from recsys_core.evaluation import cluster

distributed = pytest.importorskip("distributed")


@contextmanager
def start_cluster(tmp_path_factory, worker_count):
    """Yields a client, the workers' processes and the scheduler's."""

    def start_process(*arguments):
        directory = tmp_path_factory.mktemp(arguments[0])
        command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
        command += ["--dashboard-address", "127.0.0.1:0"]
        processes.append(subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL))

    processes, scheduler_file = [], tmp_path_factory.mktemp("contact") / "scheduler.json"
    try:
        start_process("scheduler", "--port", "0", "--scheduler-file", str(scheduler_file))
        with distributed.Client(scheduler_file=str(scheduler_file), set_as_default=False, timeout=30) as client:
            for _ in range(worker_count):
                start_process(
                    "worker", client.scheduler.address, "--nthreads", "8", "--memory-limit", "2GB", "--no-nanny"
                )
            client.wait_for_workers(worker_count, timeout=90)
            yield client, processes[1:], processes[0]
    finally:
        gc.collect()
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def dask_cluster(tmp_path_factory):
    """The tests that kill workers come last and use up all three. Then one kills the scheduler."""
    with start_cluster(tmp_path_factory, 3) as processes:
        yield processes


PID_LOGGER = """
import os, time

class PidLogger:
    def __init__(self, number: int = 0):
        self.number = number

    def fit(self, data):
        if self.number < 0:
            os._exit(1)
        time.sleep(0.2)
        with open(%r, "a") as log:
            print(os.getpid(), file=log)

    def predict(self, users, items):
        return 3.0 + 0 * users
"""


def build_logging_command(dask_cluster, numbers):
    """A command whose fits each log their process id. A negative number kills the worker."""
    write_file("pid_logger.py", PID_LOGGER % str(Path("fits.txt").absolute()))
    model_flags = f"--models pid_logger.py:PidLogger --number={numbers}"
    return f"compare {SMALL_DEMO_FLAGS} {model_flags} --scheduler {dask_cluster[0].scheduler.address}"


def test_the_metrics_equal_those_of_a_local_run(dask_cluster):
    write_frames()
    command = "compare --ratings ratings.csv --features features.csv --models knn-content-sui,svd,bayes --draws 8"
    command += " --k 3,9 --seed 0,1 --rate 0.002,9 --cache-size 0"
    remote = run_cli_json(f"{command} --scheduler {dask_cluster[0].scheduler.address}", 5)
    assert drop_timings(remote) == drop_timings(run_cli_json(command, 5))


def test_plugins_are_sent_to_workers_that_lack_their_files(dask_cluster):
    write_file("offsets.py", "OFFSET = 0.25")
    source = (ROOT / "examples/item_mean.py").read_text().replace("return self.mean +", "return OFFSET + self.mean +")
    write_file("mine.py", f"from offsets import OFFSET\n{source}")
    command = f"compare {SMALL_DEMO_FLAGS} --models mine.py:ItemMean --damping 1,9 --cache-size 0"
    assert drop_timings(run_cli_json(f"{command} --scheduler {dask_cluster[0].scheduler.address}")) == drop_timings(
        run_cli_json(command)
    )


def test_a_users_metric_and_splitter_are_sent_to_workers(dask_cluster):
    write_file(
        "splitter.py", "class Even:\n def split(self, data, test_size): return (data.users + data.items) % 2 == 0"
    )
    declaration = "input_kind, higher_is_better = 'predictions', False"
    write_file("metric.py", f"class Top:\n {declaration}\n def compute(self, data): return data.predictions.max()")
    command = f"compare {SMALL_DEMO_FLAGS} --models baseline --split splitter.py:Even --metric metric.py:Top"
    remote_rows = run_cli_json(f"{command} --scheduler {dask_cluster[0].scheduler.address}")
    assert "top" in remote_rows[0]
    assert drop_timings(remote_rows) == drop_timings(run_cli_json(command))


def test_other_library_versions_are_rejected(dask_cluster, monkeypatch):
    client_versions = cluster.get_model_versions() | {"numba": "0.1"}
    monkeypatch.setattr(cluster, "get_model_versions", lambda: client_versions)
    assert "(here 0.1)" in get_cli_error(
        f"baseline {SMALL_DEMO_FLAGS} --scheduler {dask_cluster[0].scheduler.address}", 4
    )


def test_another_python_version_is_rejected(dask_cluster, monkeypatch):
    other_sys = SimpleNamespace(version_info=SimpleNamespace(major=3, minor=99), modules=sys.modules)
    monkeypatch.setattr(cluster, "sys", other_sys)
    assert f"Python 3.{sys.version_info.minor} (here 3.99)" in get_cli_error(
        build_logging_command(dask_cluster, "1"), 4
    )
    assert not Path("fits.txt").exists()


def test_batches_are_spread_over_multithreaded_workers(dask_cluster):
    run_cli_json(build_logging_command(dask_cluster, "1,2,3,4,5,6"))
    assert set(Path("fits.txt").read_text().split()) == {str(worker.pid) for worker in dask_cluster[1]}


def test_a_remote_search_equals_a_local_search_and_connects_once(dask_cluster):
    command = f"tune {SMALL_DEMO_FLAGS} --model knn-baseline --trials 13 --folds 2 --cache-size 0 --format json"
    remote = run_cli(f"{command} --scheduler {dask_cluster[0].scheduler.address}")
    assert drop_timings(json.loads(remote.stdout)) == drop_timings(json.loads(run_cli(command).stdout))
    assert remote.stderr.count("Dask workers") == 1


def test_a_run_is_limited_to_the_memory_at_which_dask_spills(dask_cluster):
    command = "compare --dataset demo --demo-items 19000 --demo-ratings 60000 --demo-features 0 --demo-users 2000"
    rows = run_cli_json(f"{command} --models ease --top-n 5 --scheduler {dask_cluster[0].scheduler.address}", 4)
    (error,) = [row["error"] for row in rows if row["model"] == "ease"]
    assert "--memory-limit allows no more than 1.4 GB" in error


def test_a_worker_killed_mid_sweep_loses_nothing(dask_cluster):
    client, workers, _ = dask_cluster
    command = [*COMMAND, *build_logging_command(dask_cluster, "1,2,3,4,5,6,7,8,9").split(), "--format", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as sweep:
        while sweep.poll() is None and not (Path("fits.txt").exists() and all(client.processing().values())):
            time.sleep(0.01)
        workers[0].kill()
        output = sweep.communicate(timeout=200)[0]
    assert [row["status"] for row in json.loads(output) if "number" in row] == ["ok"] * 9


def test_a_batch_that_kills_its_workers_fails_alone(dask_cluster):
    statuses = {
        row.get("number"): row["status"] for row in run_cli_json(build_logging_command(dask_cluster, "1,-1,2,3,4,5"), 4)
    }
    assert [number for number, status in statuses.items() if status != "ok"] == [-1]
    assert len(statuses) >= 6


def test_a_scheduler_that_dies_ends_the_run_with_a_message(dask_cluster):
    gc.collect()  # Earlier tests' errors hold their connections, which would log errors.
    with subprocess.Popen(
        [*COMMAND, *build_logging_command(dask_cluster, "1").split()], stderr=subprocess.PIPE, text=True
    ) as run:
        assert any("Dask workers" in message for message in run.stderr)
        dask_cluster[0].close()
        dask_cluster[2].kill()
        assert "Lost the scheduler" in run.communicate(timeout=100)[1]
    assert run.returncode == 4


def test_an_unreachable_scheduler_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_TIMEOUT_SECONDS", 0.5)
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        assert "Could not reach" in get_cli_error(
            f"baseline {SMALL_DEMO_FLAGS} --scheduler 127.0.0.1:{unused_socket.getsockname()[1]}", 4
        )


def test_without_the_extra_the_option_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert ".[cluster]" in get_cli_error(f"baseline {SMALL_DEMO_FLAGS} --scheduler 127.0.0.1:0", 2)
