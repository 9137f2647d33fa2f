"""Tuning a claim's rival (its `worse` model), separately within each split's training data."""

from dataclasses import replace
from statistics import mode

from recsys_core.config import grid
from recsys_core.config.sweeps import Sweep
from recsys_core.evaluation.plan import Run
from recsys_core.evaluation.results import RunResult, RunStatus
from recsys_core.evaluation.runner import Runner
from recsys_core.tuning.grid_search import compute_loss


def list_validation_runs(rival: Run, search_grid: Sweep) -> list[Run]:
    """`rival` at each point of `search_grid`, scored on one validation fold of each split."""
    candidates = [grid.replace_model_params(rival.settings, **point) for point in grid.list_points(search_grid)]
    return [replace(rival, settings=settings, validation_folds=1) for settings in dict.fromkeys(candidates)]


def evaluate_tuned_rival(
    rival: Run, search_grid: Sweep, metric: str, runner: Runner, results: dict[Run, RunResult]
) -> RunResult:
    """A result whose metrics on each split are those of the candidate that validated best on that split.

    Args:
        results: Holds `rival` and its validation runs. The test results of the selected candidates are added to it.
    """
    validation_runs = list_validation_runs(rival, search_grid)
    validated = [results[run] for run in validation_runs if results[run].status is RunStatus.OK]
    if not validated:
        return replace(results[rival], user_sums={})

    def select_candidate(split_index: int) -> Run:
        best = min(validated, key=lambda result: compute_loss(result.split_metrics[split_index], metric))
        return replace(best.run, validation_folds=0)

    selected = [select_candidate(split_index) for split_index in range(len(rival.list_fits()))]
    pending = [run for run in selected if not (run in results and results[run].user_sums)]
    results |= runner.run(pending, with_user_sums=selected)
    if failed := [results[run] for run in selected if results[run].error]:
        return failed[0]
    user_sums = {index: dict(results[run].user_sums[index]) for index, run in enumerate(selected)}
    split_metrics = [results[run].split_metrics[index] for index, run in enumerate(selected)]
    tuned = RunResult(mode(selected), user_sums=user_sums)  # Its row shows the most often selected settings.
    row = results[tuned.run].row
    tuned.finalize(row["data"], split_metrics, row.get("genome_edition"))
    tuned.row["tuned"] = True
    return tuned
