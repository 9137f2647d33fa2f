"""Memory estimates, and the limits that the machine sets."""

import gc
import json
from pathlib import Path

import numpy as np
import pytest
from support import (
    RANKING_MODEL_PARAMS,
    RATING_MODEL_PARAMS,
    SMALL_DEMO_FLAGS,
    get_cli_error,
    make_frames,
    run_cli,
    run_cli_json,
    write_file,
)

from recsys_core.compute import cgroups, memory
from recsys_core.evaluation import runner
from recsys_core.storage import stages


@pytest.mark.parametrize("model_name", RATING_MODEL_PARAMS | RANKING_MODEL_PARAMS)
def test_a_run_is_rejected_just_below_the_dry_run_estimate(model_name):
    write_file("run.yaml", json.dumps((RATING_MODEL_PARAMS | RANKING_MODEL_PARAMS)[model_name]))
    command = f"compare {SMALL_DEMO_FLAGS} -c run.yaml --top-n 3"
    required_bytes = max(row["memory"] for row in run_cli_json(f"{command} --dry-run"))
    result = run_cli(f"{command} --memory {required_bytes - 1}", 4)
    assert f"needs about {memory.format_bytes(required_bytes)}" in " ".join(result.output.split())
    assert {row["status"] for row in run_cli_json(f"{command} --memory {required_bytes}")} == {"ok"}


@pytest.mark.parametrize("name", ["ratings.csv", "ratings.parquet", "ratings.jsonl"])
def test_the_dry_run_covers_reading_where_that_needs_more_than_the_model(name):
    ratings = make_frames()[0]
    ratings.to_csv("ratings.csv", index=False)
    ratings.to_parquet("ratings.parquet")
    ratings.to_json("ratings.jsonl", orient="records", lines=True)
    command = f"compare --ratings {name} --models baseline"
    (plan_row,) = run_cli_json(f"{command} --dry-run")
    assert run_cli_json(f"{command} --dry-run") == [plan_row]  # Now from the cache.
    command += " --cache-size 0 --memory"
    assert "Reading" in get_cli_error(f"{command} {plan_row['memory'] - 1}", 4)
    assert run_cli_json(f"{command} {plan_row['memory']}")[0]["status"] == "ok"


def test_the_dry_run_counts_the_matrix_of_ease():
    data_flags = "--dataset demo --demo-items 20000 --demo-users 3000 --demo-features 0 --top-n 5"
    required_bytes = {
        row["model"]: row["memory"] for row in run_cli_json(f"compare {data_flags} --models ease,item-lists --dry-run")
    }
    assert required_bytes["ease"] > 10**9 > required_bytes["item-lists"]


def test_a_sweep_leaves_no_arrays_to_the_cycle_collector():
    """The collector runs rarely, and ignores the size of arrays."""
    command = f"compare {SMALL_DEMO_FLAGS} --models knn-content-sui,user-knn,svdpp,ease --epochs 2 --top-n 3"
    run_cli(command)  # Compiling leaves cycles of its own.
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        run_cli(f"{command} --seed 1")
        gc.collect()
        garbage_shapes = [
            referent.shape
            for referent in gc.get_referents(*gc.garbage)
            if isinstance(referent, np.ndarray) and referent.size > 2000
        ]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert not garbage_shapes


def test_a_large_stage_is_stored_only_if_it_is_slow_to_compute(monkeypatch):
    def list_stored_stages(disk_speed):
        monkeypatch.setattr(stages, "_DISK_BYTES_PER_SECOND", disk_speed)
        run_cli(f"knn {SMALL_DEMO_FLAGS} --k {disk_speed + 1}")
        return {row["stage"] for row in run_cli_json("cache")}

    monkeypatch.setattr(stages, "_SMALL_RESULT_BYTES", 5000)
    assert {"biases", "similarity"} & list_stored_stages(0) == {"biases"}
    assert "similarity" in list_stored_stages(10**9 - 1)


def test_uncached_predictions_are_recomputed(monkeypatch):
    run_cli(f"knn {SMALL_DEMO_FLAGS} --cache-size 0 --predictions expected.csv")
    monkeypatch.setattr(runner, "_MAX_CACHED_PREDICTIONS", 10)
    run_cli(f"knn {SMALL_DEMO_FLAGS}")
    (entry,) = Path("data/cache").glob("result-*.npz")
    assert "prediction" not in np.load(entry)
    run_cli(f"knn {SMALL_DEMO_FLAGS} --predictions actual.csv")
    assert Path("actual.csv").read_text() == Path("expected.csv").read_text()
    assert "prediction" in np.load(entry)


def test_the_scratch_budget_excludes_reserved_memory():
    memory_limit = memory.add_process_overhead(9000)
    with memory.reserve_bytes(6000):
        assert memory.get_scratch_budget(memory_limit) == 1000
    assert memory.get_scratch_budget(memory_limit) == 3000


CGROUP_LAYOUTS = {
    "version 2 under SLURM": (
        "0::/slurm/job_7/step_0",
        {
            "slurm/job_7/memory.max": "4000",
            "slurm/job_7/cpu.max": "250000 100000",
            "slurm/job_7/step_0/memory.max": "max",
            "slurm/job_7/step_0/cpu.max": "max 100000",
            "slurm/job_8/memory.max": "1",
        },
    ),
    "version 1": (
        "4:memory:/job\n3:cpu,cpuacct:/job\n1:name=systemd:/",
        {
            "memory/job/memory.limit_in_bytes": "4000",
            "cpu,cpuacct/job/cpu.cfs_quota_us": "250000",
            "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
            "cpu,cpuacct/cpu.cfs_quota_us": "-1",
            "cpu,cpuacct/cpu.cfs_period_us": "100000",
        },
    ),
    "a container that sees its group as the root": (
        "0::/docker/abc",
        {"memory.max": "4000", "cpu.max": "250000 100000"},
    ),
}


@pytest.mark.parametrize("name", CGROUP_LAYOUTS)
def test_limits_come_from_the_cgroup_and_its_ancestors(name, tmp_path, monkeypatch):
    memberships, files = CGROUP_LAYOUTS[name]
    monkeypatch.setattr(cgroups, "_MEMBERSHIP_FILE", tmp_path / write_file("memberships", memberships))
    monkeypatch.setattr(cgroups, "_CGROUP_ROOT", tmp_path / "groups")
    for path, content in files.items():
        write_file(f"groups/{path}", f"{content}\n")
    assert (cgroups.read_memory_limits(), cgroups.read_cpu_limits()) == ([4000], [3])
