"""Times reading and splitting a synthetic event log beside `pandas.read_csv`, each in a fresh process."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks.common.measurement import measure_process

_ROWS_PER_BATCH = 2_000_000
_EVENTS_PER_USER, _ITEM_COUNT = 20, 100_000
_START_MS, _YEAR_MS = 1_704_067_200_000, 365 * 86_400_000
_TYPES = pa.array(["view", "cart", "purchase"])


def write_log(path, event_count):
    """Typed events with repeats, in milliseconds. The rows are in no order, which is the costliest case."""
    rng = np.random.default_rng(0)
    with path.open("wb") as stream:
        for start in range(0, event_count, _ROWS_PER_BATCH):
            size = min(_ROWS_PER_BATCH, event_count - start)
            columns = {
                "user": 1 + (rng.random(size) ** 2 * event_count / _EVENTS_PER_USER).astype(np.int64),
                "item": (_ITEM_COUNT ** rng.random(size)).astype(np.int64),
                "timestamp": _START_MS + rng.integers(_YEAR_MS, size=size),
                "event_type": _TYPES.take(rng.choice(3, size, p=[0.9, 0.07, 0.03])),
            }
            csv.write_csv(pa.table(columns), stream, csv.WriteOptions(include_header=not start, quoting_style="none"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[2_000_000, 20_000_000], help="Numbers of events.")
    parser.add_argument("--splits", nargs="*", default=["time", "last", "random"])
    options = parser.parse_args()
    print("| Events | Job | Seconds | Peak GB | Time over pandas's |\n|--:|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "events.csv")
        preprocess = [sys.executable, "-m", "ursim", "preprocess", "--events", path, "--cache-size", "0", "--split"]
        jobs = {"`pandas.read_csv`": [sys.executable, "-c", f"import pandas; pandas.read_csv({str(path)!r})"]}
        jobs |= {f"`preprocess --split {split}`": [*preprocess, split] for split in options.splits}
        write_log(path, 1000)
        for command in jobs.values():  # Compiles the kernels.
            measure_process(command, cwd=directory)
        for count in options.counts:
            write_log(path, count)
            results = {job: measure_process(command, cwd=directory) for job, command in jobs.items()}
            for job, result in results.items():
                ratio = result["seconds"] / results["`pandas.read_csv`"]["seconds"]
                print(
                    f"| {count:,} | {job} | {result['seconds']:.1f} | {result['memory'] / 1e9:.1f} | {ratio:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
