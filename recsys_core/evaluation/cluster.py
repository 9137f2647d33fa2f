"""Running batches of fits on a Dask cluster. The data is sent to the workers, so they need no shared disk.

Dask would give a worker as many tasks as it has threads, and count its death against all of them. So the batches
wait in a local queue, and each worker is sent one at a time.
"""

import pickle
import sys
import threading
import time
import warnings
import weakref
from collections import Counter, deque
from collections.abc import Callable, Container, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from recsys_core.compute.memory import format_bytes
from recsys_core.compute.messages import log_info
from recsys_core.compute.threads import limit_threads
from recsys_core.data.dataset import Dataset
from recsys_core.errors import ResourceError, SettingsError, cite
from recsys_core.evaluation.evaluator import Evaluator, FitOutcome
from recsys_core.evaluation.plan import Fit, FitBatch
from recsys_core.storage import records
from recsys_core.storage.environment import get_model_versions
from recsys_core.storage.stages import StageCache

_CONNECT_TIMEOUT_SECONDS = 5
# The interval between checks for workers that have joined or died.
_POLL_SECONDS = 0.25
# A batch fails once this many workers have died while running it. A single death may have another cause.
_MAX_WORKER_DEATHS = 2
# Of a worker's memory limit. Dask starts to spill at this fraction, pauses the worker at 0.8 and kills it at 0.95.
_USABLE_MEMORY_FRACTION = 0.7

# A worker that serves several clients still runs one batch at a time, so that its memory limit applies to one.
_batch_lock = threading.Lock()


class _RunningBatch(NamedTuple):
    batch: FitBatch
    future: Future[list[Any]]


@dataclass
class _BatchQueue:
    pending: deque[FitBatch]
    # By worker address.
    running: dict[str, _RunningBatch] = field(default_factory=dict)
    # By each batch's first fit.
    death_counts: Counter[Fit] = field(default_factory=Counter)

    def handle_worker_death(self, batch: FitBatch) -> list[ResourceError]:
        """Returns an error for each fit of `batch`, or none if it is queued for a retry."""
        self.death_counts[batch[0]] += 1
        if self.death_counts[batch[0]] >= _MAX_WORKER_DEATHS:
            message = "This run killed each worker that tried it, by a crash or for lack of memory. See their logs."
            return [ResourceError(message)] * len(batch)
        self.pending.append(batch)  # At the end, so that the other batches finish even if no worker restarts.
        return []

    def wait_for_change(self) -> None:
        if self.running:
            wait([entry.future for entry in self.running.values()], _POLL_SECONDS, FIRST_COMPLETED)
        elif self.pending:
            time.sleep(_POLL_SECONDS)


class _OpaqueArguments:
    """Keeps Dask from searching lists and dicts for tasks."""

    def __init__(self, *values: Any) -> None:
        self.values = values


class DaskCluster:
    """One connection to the scheduler at `address` for all of a command's runs, so that a dataset is sent once."""

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise SettingsError(
                f"{cite('scheduler')} needs Dask. From ursim's checkout, run: pip install '.[cluster]'"
            ) from None
        self._address = address
        self._killed_worker_error = distributed.KilledWorker
        self._client = _connect(distributed, address)
        weakref.finalize(self, self._client.close)
        self._dataset_futures: dict[tuple[str, bool], Any] = {}
        _check_workers(self._client)

    def run(self, batches: list[FitBatch], load_inputs: Callable[[Fit], tuple[Dataset, str]]) -> Iterator[FitOutcome]:
        """Yields each fit's outcome as its batch finishes. `load_inputs` returns a fit's dataset and its cache key."""
        queue = _BatchQueue(deque(batches))
        try:
            while queue.pending or queue.running:
                workers = self._client.nthreads()
                outcomes = list(self._collect_outcomes(queue, workers))
                # Submitting precedes yielding, so that no worker is idle while the outcomes are saved.
                for worker in workers:
                    if queue.pending and worker not in queue.running:
                        batch = queue.pending.popleft()
                        queue.running[worker] = self._submit_batch(batch, worker, *load_inputs(batch[0]))
                yield from outcomes
                queue.wait_for_change()
        except (OSError, CancelledError) as error:
            raise ResourceError(f"Lost the scheduler at {self._address} ({error}). Run again to resume.") from None

    def _collect_outcomes(self, queue: _BatchQueue, workers: Container[str]) -> Iterator[FitOutcome]:
        """Removes from `queue.running` each batch that has finished, or whose worker is not in `workers`."""
        for worker, (batch, future) in list(queue.running.items()):
            if future.done() or worker not in workers:
                del queue.running[worker]
                yield from zip(batch, self._get_outcomes(batch, future) or queue.handle_worker_death(batch))

    def _submit_batch(self, batch: FitBatch, worker: str, dataset: Dataset, data_key: str) -> _RunningBatch:
        key = data_key, dataset.timestamps is not None
        if key not in self._dataset_futures:
            # A task's result, unlike scattered data, is recomputed if the workers that hold it die.
            with warnings.catch_warnings(action="ignore"):
                record = _OpaqueArguments(*records.serialize_record(dataset))
                self._dataset_futures[key] = self._client.submit(_deserialize_dataset, record, pure=False)
        executor = self._client.get_executor(workers=[worker], pure=False)
        arguments = _OpaqueArguments(_pickle_batch(batch), _get_versions())
        return _RunningBatch(batch, executor.submit(_run_batch, self._dataset_futures[key], data_key, arguments))

    def _get_outcomes(self, batch: FitBatch, future: Future[list[Any]]) -> list[Any] | None:
        """Returns None if the batch's worker has died."""
        if not future.done():
            future.cancel()
            return None
        try:
            return future.result()
        except ResourceError as error:
            return [error] * len(batch)
        except self._killed_worker_error:
            return None


def _pickle_batch(batch: FitBatch) -> bytes:
    """Plug-ins' modules are pickled by value, since a worker does not have their files."""
    import cloudpickle

    module_names = {name for fit in batch for code in fit.list_plugins() for name in code.modules}
    modules = [sys.modules[name] for name in module_names if name in sys.modules]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(batch))
    except Exception as error:  # Pickling runs arbitrary code of the pickled objects.
        raise SettingsError(f"{batch[0].settings.model.name} cannot be sent to the cluster: {error}") from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _connect(distributed: Any, address: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):  # `_check_versions` replaces Dask's version warnings.
            return distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ResourceError(
            f"Could not reach a Dask scheduler at {address} ({error}). Is `dask scheduler` running there?"
        ) from None


def _check_workers(client: Any) -> None:
    try:
        versions_by_worker = client.run(_get_versions)
    except ImportError, AttributeError:
        raise ResourceError(
            "A worker lacks this version of ursim. Install the same one on the scheduler and every worker."
        ) from None
    for worker, worker_versions in versions_by_worker.items():
        _check_versions(_get_versions(), worker_versions, worker)
    worker_count = len(versions_by_worker)
    log_info(f"Running on {worker_count} Dask workers." if worker_count else "Waiting for Dask workers to join.")


def _get_versions() -> dict[str, str]:
    """Includes Python's minor version: plug-ins are pickled as bytecode, which crashes any other version."""
    return get_model_versions() | {"Python": f"{sys.version_info.major}.{sys.version_info.minor}"}


def _check_versions(client_versions: dict[str, str], worker_versions: dict[str, str], worker: str) -> None:
    differences = [
        f"{name} {worker_versions.get(name)} (here {version})"
        for name, version in client_versions.items()
        if worker_versions.get(name) != version
    ]
    if differences:
        raise ResourceError(f"The worker {worker} has {', '.join(differences)}. Install the same versions everywhere.")


def _deserialize_dataset(record: _OpaqueArguments) -> Dataset:
    description, arrays = record.values
    # Arrays arrive read-only, for which numba would compile every kernel again.
    return records.deserialize_record(Dataset, description, {name: array.copy() for name, array in arrays.items()})


@lru_cache(1)
def _get_evaluator(memory_limit: int | None) -> Evaluator:
    return Evaluator(StageCache(memory_limit=memory_limit))


def _run_batch(dataset: Dataset, data_key: str, arguments: _OpaqueArguments) -> list[Any]:
    """Runs on a worker. Returns a cache entry or an error for each fit of the batch."""
    from distributed import get_worker

    (pickled_batch, client_versions), worker = arguments.values, get_worker()
    _check_versions(client_versions, _get_versions(), worker.address)  # It may have joined after `_check_workers`.
    try:
        batch = pickle.loads(pickled_batch)  # From the client, whose code a Dask worker runs in any case.
    except ImportError as error:
        raise ResourceError(f"The worker {worker.address} cannot load the model: {error}. Install it there.") from None
    usable_bytes = int(_USABLE_MEMORY_FRACTION * (worker.memory_manager.memory_limit or 0))
    memory_limit = min(filter(None, (usable_bytes, batch[0].settings.memory)), default=None)
    with _batch_lock, limit_threads(worker.state.nthreads):
        outcomes = dict(_get_evaluator(memory_limit).run(dataset, data_key, batch))
    for fit, outcome in outcomes.items():
        if isinstance(outcome, ResourceError) and memory_limit == usable_bytes:
            outcomes[fit] = ResourceError(  # --memory-limit is Dask's flag.
                f"{outcome.template} On the worker {worker.address}, "
                f"its --memory-limit allows no more than {format_bytes(usable_bytes)}."
            )
    return [outcomes[fit] for fit in batch]
