"""`make bench`: each job beside its peer, on the same split, each in a fresh process."""

import argparse
import json
import re
import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate

from benchmarks.common.hyperparameters import CONTENT_NEIGHBOUR_COUNTS, IALS_FACTORS
from benchmarks.common.peer_environment import DEFAULT_WORK_DIRECTORY, install_peers
from benchmarks.datasets import citeulike, splits
from benchmarks.models import bayes, sequential
from benchmarks.serving import latency
from recsys_core.storage.environment import describe_hardware

LARGE = "ML-20M shape (synthetic)"
# A job that is faster than this runs three times, and the run with the median time is reported.
MAX_REPEATED_SECONDS = 60
URSIM_PREFIX = "ursim: "


class Comparison(NamedTuple):
    data: str
    job: str
    peer_job: str  # A job of the peers' module, or `URSIM_PREFIX` and another of ursim's jobs.
    target_speedup: float  # The minimum ratio of the peer's time to ursim's; 0 if there is none.
    time_keys: tuple[str, str] = ("seconds", "seconds")  # The measurements to compare: ursim's and the peer's.
    label_suffix: str = ""
    module: str = "rating"  # The module in `benchmarks.models` with ursim's jobs. The peers' adds `_peers`.


def list_rating_comparisons(bayes_datasets):
    return [
        Comparison("ML-100K", "reproduce sarwar", "Surprise item kNN, 10 splits", 1),
        Comparison("ML-1M", "kNNBaseline", "Surprise kNNBaseline", 100),
        Comparison("ML-1M", "SVD", "Cornac MF", 2),
        Comparison("ML-1M", "5-fold search, seven k", "Surprise GridSearchCV", 300),
        Comparison("ML-1M", "bayes, 30 draws", "myFM", 20),
        Comparison("ML-1M", "bayes", "ursim: kNNContent with s_ui", 0),
        *(Comparison(name, "bayes", "ursim: best other model", 0) for name in bayes_datasets),
        Comparison(LARGE, "kNNBaseline", "Surprise kNNBaseline", 300),
        Comparison(LARGE, "kNNContent with s_ui", "Surprise kNNBaseline", 250),
        Comparison(LARGE, "kNNContent with s_ui, default rule", "Surprise kNNBaseline", 0),
        Comparison(LARGE, "kNNBaseline, seven k", "ursim: kNNBaseline", 1 / 1.5),
        Comparison(LARGE, "item similarity", "LensKit item kNN fit", 4),
        Comparison(LARGE, "SVD", "Cornac MF", 2),
        Comparison(LARGE, "SVD++", "ursim: SVD", 1 / 1.5),
        Comparison(LARGE, "ALS", "Surprise ALS", 100),
        Comparison(LARGE, "SGD", "Cornac SGD", 2),
        Comparison(LARGE, "reading both CSV files", "pandas.read_csv", 1),
        Comparison(LARGE, "compare, from CSV", "Cornac MF", 1 / 1.25),
        Comparison(LARGE, "bayes", "Surprise SVD", 1, ("seconds", "fit")),
        Comparison(LARGE, "top-10", "LensKit top-10", 2, label_suffix=", all users"),
        Comparison(LARGE, "top-10", "LensKit top-10", 2, ("one", "one"), ", one user"),
    ]


def iter_ranking_comparisons(data):
    compare, is_gowalla = partial(Comparison, data, module="ranking"), "gowalla" in data.lower()
    yield compare("EASE", "irspack EASE", 3)
    if not is_gowalla:  # Twenty matrix inversions of that size would take too long.
        yield compare("EASE, ten ridges", "ursim: ten single fits", 2)
    for job, peer_job in (("RP3beta", "RP3beta"), ("item lists", "item kNN"), ("user lists", "user kNN")):
        yield compare(job, f"irspack {peer_job}", 5 if is_gowalla else 2)
    yield compare("ChebyCF", "plain SciPy", 5 if is_gowalla else 0)
    for count in IALS_FACTORS:
        yield from (compare(f"iALS {count}", f"{peer} iALS {count}", 2) for peer in ("implicit", "irspack"))


def iter_slim_bpr_comparisons():
    compare = partial(Comparison, "ML-1M", target_speedup=2, module="slim_bpr")
    yield from (compare("SLIM", peer_job) for peer_job in ("irspack SLIM", "fastslim"))
    yield from (compare("BPR", f"{peer} BPR") for peer in ("rusket", "Cornac", "implicit"))
    yield compare("BPR, short", "rusket BPR, short")


def iter_content_comparisons(data):
    for k in CONTENT_NEIGHBOUR_COUNTS:
        for peer in ("similaripy", "sparse_dot_topn", "implicit"):
            yield Comparison(data, f"content kNN {k}", f"{peer} content kNN {k}", 2, module="content")


def list_sequential_comparisons(sequence_sources, basket_sources):
    compare, jobs = partial(Comparison, module="sequential"), sequential.TRANSITION_JOBS
    comparisons = [compare(data, job, f"SciPy {job}", 10) for data in sequence_sources for job in jobs]
    return comparisons + [compare(data, "TIFU-KNN", "Cornac TIFU-KNN", 2) for data in basket_sources]


def run_once(command):
    """The job's measurements, which are empty if it failed."""
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    print(process.stderr[-400:] if process.returncode else process.stdout.splitlines()[-1], file=sys.stderr)
    return {} if process.returncode else json.loads(process.stdout.splitlines()[-1])


def run_repeatedly(command):
    first = run_once(command)
    if not first or first["seconds"] >= MAX_REPEATED_SECONDS:
        return first
    runs = [first, run_once(command), run_once(command)]
    return sorted(runs, key=lambda measurements: measurements["seconds"])[1] if all(runs) else {}


def format_row(comparison, ursim, peer):
    """`ursim` and `peer` are the measurements of the two sides."""
    ursim_key, peer_key = comparison.time_keys
    remarks = [f"scaled from {peer['scaled']}"] if peer.get("scaled") and peer_key == "seconds" else []
    remarks += ["can use one core only"] if peer.get("one_core") else []
    peer_label = comparison.peer_job + (f" ({'; '.join(remarks)})" if remarks else "")
    labels = [comparison.data, comparison.job + comparison.label_suffix, peer_label]
    if not (ursim and peer):
        return [*labels, "not run"]
    speedup, target = peer[peer_key] / ursim[ursim_key], comparison.target_speedup
    # If the peer predicted a sample, ursim's accuracy is measured on the same sample.
    metric = "ndcg" if "ndcg" in ursim else "rmse"
    accuracies = ursim.get(f"sample_{metric}" if peer.get("scaled") else metric), peer.get(metric)
    return [
        *labels,
        *(f"{seconds:.3g}" if seconds < 100 else f"{seconds:.0f}" for seconds in (ursim[ursim_key], peer[peer_key])),
        f"{speedup:.{0 if speedup > 20 else 2}f}x",
        f"{target:.3g}x{'' if speedup >= target else ', missed'}" if target else "",
        *(f"{side['memory'] / 1e9:.1f}" for side in (ursim, peer)),
        *(f"{accuracy:.4f}" if all(accuracies) else "" for accuracy in accuracies),
    ]


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ml-1m", default="ml-1m", help="A directory or zip; by default it is downloaded.")
    parser.add_argument("--ml-100k", default="ml-100k", help="A directory or zip; by default it is downloaded.")
    parser.add_argument("--also", nargs="*", default=[], help="More MovieLens directories to evaluate bayes on.")
    parser.add_argument("--events", nargs="*", default=[], help="Directories with train and test files, to rank on.")
    parser.add_argument("--citeulike", nargs="*", default=[], help="CiteULike directories, to run content kNN on.")
    parser.add_argument("--sequences", nargs="*", default=[], help="Files with a user and their items on each line.")
    parser.add_argument("--baskets", nargs="*", default=[], help="Files of user_id, order_number and product_id.")
    parser.add_argument("--only", default="", help="Run the rows whose data and job match this pattern.")
    parser.add_argument("--work", type=Path, default=DEFAULT_WORK_DIRECTORY, help="Holds the inputs and the peers.")
    parser.add_argument("--keep-peers", action="store_true", help="Reuse the peers' last measurements, if any.")
    return parser.parse_args()


def main():
    options = parse_options()
    work_directory = options.work.resolve()
    peer_python = install_peers(work_directory)
    sources = {"ML-1M": options.ml_1m, "ML-100K": options.ml_100k} | {Path(name).name: name for name in options.also}

    @cache
    def measure_job(data, job, module):
        if module == "sequential":
            directory = sequential.prepare_sequences(work_directory, sources.get(data, data), data in options.baskets)
        elif data in options.events:
            directory = splits.prepare_events(work_directory, Path(data))
        elif data in options.citeulike:
            directory = citeulike.prepare_citeulike(work_directory, Path(data))
        else:
            directory = splits.prepare_ratings(work_directory, sources.get(data))
        if "iALS" in job:
            splits.write_regularisation(directory)
        print(f"{data}: {job} ...", file=sys.stderr)
        module = f"benchmarks.models.{module}"
        if job.startswith(URSIM_PREFIX):
            return run_repeatedly([sys.executable, "-m", module, job.removeprefix(URSIM_PREFIX), directory])
        path = directory / f"{job}.json"
        if not (options.keep_peers and path.exists()):
            path.write_text(json.dumps(run_repeatedly([peer_python, "-m", f"{module}_peers", job, directory])))
        return json.loads(path.read_text())

    comparisons = list_rating_comparisons(list(sources)[1:])
    for data in ("ML-1M", *options.events, LARGE):
        comparisons += iter_ranking_comparisons(data)
    comparisons += iter_slim_bpr_comparisons()
    for data in options.citeulike:
        comparisons += iter_content_comparisons(data)
    comparisons += list_sequential_comparisons(("ML-1M", *options.sequences), options.baskets)
    rows = []
    for comparison in comparisons:
        if re.search(options.only, f"{comparison.data} {comparison.job}"):
            peer = measure_job(comparison.data, comparison.peer_job, comparison.module)
            ursim = measure_job(comparison.data, URSIM_PREFIX + comparison.job, comparison.module)
            rows.append(format_row(comparison, ursim, peer))
    header = ["Data", "Job", "Peer", "Seconds", "Peer's", "Ratio", "Target", "GB", "Peer's", "RMSE or nDCG", "Peer's"]
    print(tabulate(rows, header, "github", disable_numparse=True), describe_hardware(), sep="\n\n")
    if datasets := [source for name, source in sources.items() if re.search(options.only, f"{name} myFM at its best")]:
        print("", bayes.compare_with_myfm(peer_python, work_directory, datasets), sep="\n")
    latency.print_tables(peer_python, options.only)


if __name__ == "__main__":
    main()
