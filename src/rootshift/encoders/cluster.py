"""Running tasks on Ray Data, with the same function that threads call on one machine."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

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


def map_on_ray(
    make_work: Callable[[], Callable[[Any], Any]],
    tasks: Sequence[Any],
    *,
    address: str,
    on_gpu: bool,
) -> Iterator[Any]:
    """Results in order. Each worker calls `make_work` once, and a dead one's tasks are redone."""
    ray = _connect(address)
    resources = ray.cluster_resources()
    # With every CPU given to a worker, Ray Data's own tasks would wait for ever.
    available = resources.get("GPU", 0) if on_gpu else resources["CPU"] - 1
    if available < 1:
        needed = "a GPU" if on_gpu else "two CPUs"
        raise RootshiftError(f"the Ray cluster at {address} needs at least {needed}")
    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = False
    rows = [{"task": ray.cloudpickle.dumps(task)} for task in tasks]
    results = ray.data.from_items(rows, override_num_blocks=min(len(rows), _MOST_BLOCKS)).map(
        _Worker,
        fn_constructor_args=(ray.put(make_work),),
        compute=ray.data.ActorPoolStrategy(size=min(int(available), len(rows))),
        num_cpus=0 if on_gpu else 1,
        num_gpus=int(on_gpu),
    )
    for row in results.iter_rows():
        result = ray.cloudpickle.loads(np.asarray(row["result"]).tobytes())
        if isinstance(result, RootshiftError):
            raise result
        yield result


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


def _log_notice(data: dict[str, Any], ignore_prefix: bool) -> None:
    logging.getLogger(__name__).warning("Ray: %s", " ".join(data["lines"]))


def _connect(address: str) -> Any:
    if address == LOCAL:
        os.environ.update(_LOCAL_SETTINGS)  # Ray reads some of these when it is imported.
    import_extra("ray.data", extra="ray", purpose="--ray")
    import ray

    logging.getLogger("ray.data").setLevel(logging.ERROR)
    if ray.is_initialized():
        return ray
    # Ray reports a dead worker on stdout, which is for results.
    ray._private.worker.print_to_stdstream = _log_notice
    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address != LOCAL:
        try:
            ray.init(address, **quiet)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise RootshiftError(f"cannot reach a Ray cluster at {address}: {error}") from error
        return ray
    # Even with the dashboard and statistics off, Ray's API server asks the clouds' metadata
    # services where it runs, and no setting stops it. Ray Data does not need that server.
    with (
        mock.patch("ray._private.node.Node.start_api_server"),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
    ):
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
