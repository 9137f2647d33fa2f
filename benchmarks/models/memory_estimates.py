"""Each model's memory estimate against its measured peak, when `--memory` allows just that estimate.

All data is synthetic. Usage: python -m benchmarks.models.memory_estimates [PATTERN]
The exit status is 1 if a peak exceeds its estimate.
"""

import json
import re
import subprocess
import sys
import tempfile
from contextlib import chdir

import numpy as np
import pandas as pd

from benchmarks.cli.scaling import build_command, format_demo_flags, measure_command

DATA = {
    "many ratings": "--dataset demo " + format_demo_flags(20_000, 3000, 6_000_000, 500),
    "many items": "--dataset demo " + format_demo_flags(10_000, 12_000, 500_000, 32),
    "many users": "--dataset demo " + format_demo_flags(120_000, 8000, 2_400_000, 32),
    "files with 100,000 sparse features": "--ratings few.csv --features sparse.csv",
    "a shuffled file with text ids": "--ratings many.csv --features sparse.csv",
}
# Fewer epochs and draws take less time and the same memory.
MODELS = [
    "baseline",
    "baseline-sui",
    "knn-baseline",
    "knn-content-sui",
    "item-knn --prediction regression",
    "item-knn --model-size 500 --top-n 10",
    "user-knn",
    "svd --epochs 1 --top-n 10",
    "svdpp --epochs 3",
    "bayes --draws 4",
    "ease --top-n 10",
    "rp3beta --top-n 10",
    "user-lists --top-n 10",
    "item-knn-cfcbf --top-n 10",
    "ranking-sui --base-model item-lists --top-n 10",
    "pure-svd --top-n 10",
    "ials --epochs 1 --top-n 10",
    "slim --tolerance 0.5 --top-n 10",
    "bpr --epochs 1 --top-n 10",
    "blend --top-n 10",
    "gf-cf --vectors 64 --top-n 10",
]


def write_files():
    rng = np.random.default_rng(0)

    def draw_ids(kind, size, count):
        return [f"{kind}-{n}" for n in rng.integers(size, size=count)]

    for name, users, count in (("few.csv", 1500, 60_000), ("many.csv", 30_000, 1_500_000)):
        ratings = pd.DataFrame(
            {"user": draw_ids("user", users, count), "item": draw_ids("item", 2000, count)}
        ).drop_duplicates()
        ratings.assign(rating=rng.integers(1, 6, len(ratings))).to_csv(name, index=False)
    names = [f"f{n}" for n in range(100_000)] * 3
    features = pd.DataFrame({"item": draw_ids("item", 2000, len(names)), "feature": names}).drop_duplicates()
    features.assign(value=rng.random(len(features)).round(3)).to_csv("sparse.csv", index=False)


def get_estimate_bytes(line):
    planned = subprocess.check_output(build_command(f"{line} --dry-run --format json"), stderr=subprocess.DEVNULL)
    return max(row["memory"] for row in json.loads(planned))


def iter_peak_ratios(pattern):
    """Prints a row for each run that matches `pattern`, and yields its ratio of peak to estimate."""
    for label, data in DATA.items():
        for model in MODELS:
            if re.search(pattern, f"{label}: {model}"):
                line = f"compare {data} --models {model}"
                estimate = get_estimate_bytes(line)
                cache_flag = "--cache-size 0" if "--ratings" in data else ""  # So that the run reads the files itself.
                peak = 1e9 * measure_command(f"{line} --memory {estimate} {cache_flag}")[1]
                print(
                    f"| {label} | {model} | {estimate / 1e6:.0f} | {peak / 1e6:.0f} | {peak / estimate:.2f} |",
                    flush=True,
                )
                yield peak / estimate


if __name__ == "__main__":
    print("| Data | Model | Estimate, MB | Peak, MB | Ratio |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        write_files()
        sys.exit(max(iter_peak_ratios("".join(sys.argv[1:]))) > 1)
