"""Running tasks on Ray Data, with the same function that threads call on one machine."""

import importlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from rootshift.errors import RootshiftError, import_extra

LOCAL = "local"
_LOCAL_SETTINGS = {
    # Despite its name, this keeps Ray to 127.0.0.1 on every system.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_BACKEND_LOG_LEVEL": "fatal",
}
_LOCAL_STORE_BYTES = 500 * 10**6
_MOST_BLOCKS = 10_000
_MOST_BYTES_A_JOB = 2**28  # The items of an archive or a Dataset travel with their task.


def map_on_ray(
    make_work: Callable[[], Callable[[Any], Any]],
    tasks: Iterable[Any],
    *,
    address: str,
    on_gpu: bool,
) -> Iterator[Any]:
    """Results in order. Each worker calls `make_work` once, and a dead one's tasks are redone."""
    ray = connect_to_ray(address)
    resources = ray.cluster_resources()
    # With every CPU given to a worker, Ray Data's own tasks would wait for ever.
    available = resources.get("GPU", 0) if on_gpu else resources["CPU"] - 1
    if available < 1:
        needed = "a GPU" if on_gpu else "two CPUs"
        raise RootshiftError(f"the Ray cluster at {address} needs at least {needed}")
    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = False
    shared_work = ray.put(make_work)
    for rows in _jobs(map(ray.cloudpickle.dumps, tasks)):
        results = ray.data.from_items(rows, override_num_blocks=min(len(rows), _MOST_BLOCKS)).map(
            _Worker,
            fn_constructor_args=(shared_work,),
            compute=ray.data.ActorPoolStrategy(size=min(int(available), len(rows))),
            num_cpus=0 if on_gpu else 1,
            num_gpus=int(on_gpu),
        )
        for row in results.iter_rows():
            result = ray.cloudpickle.loads(np.asarray(row["result"]).tobytes())
            if isinstance(result, RootshiftError):
                raise result
            yield result


def _jobs(tasks: Iterable[bytes]) -> Iterator[list[dict[str, bytes]]]:
    rows, size = [], 0
    for task in tasks:
        rows.append({"task": task})
        if (size := size + len(task)) > _MOST_BYTES_A_JOB:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows


class _Worker:
    def __init__(self, make_work: Any) -> None:
        import ray

        torch.set_num_threads(1)
        self._work, self._pickle = ray.get(make_work)(), ray.cloudpickle

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        try:
            result = self._work(self._pickle.loads(row["task"]))
        except RootshiftError as error:
            result = error  # Ray would wrap it in tracebacks.
        return {"result": np.frombuffer(self._pickle.dumps(result), np.uint8)}


def connect_to_ray(address: str) -> Any:
    if address == LOCAL:
        os.environ.update(_LOCAL_SETTINGS)  # Ray reads some of these when it is imported.
    import_extra("ray.data", extra="ray", purpose="--ray")
    import ray

    logging.getLogger("ray.data").setLevel(logging.ERROR)
    if ray.is_initialized():
        return ray
    _keep_notices_off_stdout(ray)
    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address != LOCAL:
        try:
            ray.init(address, **quiet)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise RootshiftError(f"cannot reach a Ray cluster at {address}: {error}") from error
        return ray
    with _without_api_server(ray):
        ray.init(
            LOCAL,
            num_cpus=max(2, torch.get_num_threads()) + 1,
            # Counts that are given are not detected, which for a TPU takes a request.
            num_gpus=torch.cuda.device_count(),
            resources={"TPU": 0},
            object_store_memory=_LOCAL_STORE_BYTES,
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
            **quiet,
        )
    return ray


# The next two functions are the only uses of Ray's internals. It has no setting for either.


def _keep_notices_off_stdout(ray: Any) -> None:
    """Ray reports a dead worker on stdout, where the results go."""

    def log_notice(data: dict[str, Any], ignore_prefix: bool) -> None:
        logging.getLogger(__name__).warning("Ray: %s", " ".join(data["lines"]))

    ray._private.worker.print_to_stdstream = log_notice


@contextmanager
def _without_api_server(ray: Any) -> Iterator[None]:
    """Even with statistics off, that server asks the clouds' metadata services where it runs.

    Ray Data does not need it. If a release of Ray has moved these names, nothing is started.
    """
    try:
        node = importlib.import_module("ray._private.node").Node
        constants: Any = importlib.import_module("ray._private.ray_constants")
        originals = node.start_api_server, constants.ENABLE_RAY_CLUSTER
    except (ImportError, AttributeError) as error:
        raise RootshiftError(
            f"Ray {ray.__version__} cannot be kept to this machine; give a cluster's address"
        ) from error
    node.start_api_server, constants.ENABLE_RAY_CLUSTER = lambda *_, **__: None, False
    try:
        yield
    finally:
        node.start_api_server, constants.ENABLE_RAY_CLUSTER = originals
