"""Data-parallel training with torch's `DistributedDataParallel`, in processes here or on Ray."""

import os
import socket
from dataclasses import dataclass
from typing import Any

import joblib
import torch
from numpy.typing import NDArray
from torch import Tensor, distributed
from torch.distributed import TCPStore  # type: ignore[attr-defined]

from rootshift.cache import Cache
from rootshift.encoders.runtime import Runtime
from rootshift.engine.engine import Engine
from rootshift.engine.ray_cluster import connect_to_ray
from rootshift.errors import RootshiftError
from rootshift.repairing.distillation import train_student
from rootshift.repairing.student import Course, Student

MOST_WORKERS = 4  # They share one batch, and batch norm needs a dozen images in each part.
_LOOPBACK = "127.0.0.1"


def train_on(engine: Engine, course: Course, workers: int | None) -> tuple[Student, int]:
    """The trained student, and how many workers it took. By default, all that are at hand."""
    runtime, ray = engine.runtime, connect_to_ray(engine.ray) if engine.ray else None
    on_gpu = runtime.device.type == "cuda"
    if ray:
        available = int(ray.cluster_resources().get("GPU" if on_gpu else "CPU", 0))
    else:
        available = torch.cuda.device_count() if on_gpu else MOST_WORKERS if runtime.is_cpu else 1
    is_parallel = ray or (on_gpu and not runtime.device.index)
    workers = workers or (min(available, MOST_WORKERS) if is_parallel else 1)
    if not 0 < workers <= min(available, MOST_WORKERS):
        raise RootshiftError(f"at most {min(available, MOST_WORKERS)} workers can train here")
    if workers == 1 and not ray:
        return train_student(course, runtime, engine.cache).cpu(), 1

    host = ray.util.get_node_ip_address() if ray else _LOOPBACK
    # Left to itself, the store would listen on every address of the machine.
    listener = socket.create_server((host, 0))
    port = listener.getsockname()[1]
    store = TCPStore(host, port, is_master=True, master_listen_fd=listener.detach())
    threads = 1 if ray else max(torch.get_num_threads() // workers, 1)
    team = _Team(host, store.port, workers, runtime, engine.cache, threads, has_own_gpu=bool(ray))
    if ray:
        work = ray.remote(num_cpus=int(not on_gpu), num_gpus=int(on_gpu), max_retries=0)(_work)
        state = _gathered(ray, work, team, ray.put(course))
    else:
        jobs = (joblib.delayed(_work)(team, rank, course) for rank in range(workers))
        state = joblib.Parallel(workers, "loky", batch_size=1, max_nbytes=None)(jobs)[0]
    student = Student(course)
    student.load_state_dict(state)
    return student.eval().requires_grad_(False), workers


@dataclass(frozen=True)
class _Team:
    host: str
    port: int
    workers: int
    runtime: Runtime
    cache: Cache
    threads: int
    has_own_gpu: bool  # Ray shows each worker one GPU alone.


def _gathered(ray: Any, work: Any, team: _Team, course: Any) -> Any:
    tasks = [work.remote(team, rank, course) for rank in range(team.workers)]
    try:
        return ray.get(tasks)[0]
    except ray.exceptions.RayError as error:
        reason = getattr(error, "cause", None) or str(error).splitlines()[0]
        raise RootshiftError(f"a Ray worker failed; run again to resume: {reason}") from error
    finally:
        for task in tasks:  # The others would wait for a failed one for half an hour.
            ray.cancel(task, force=True)


def _work(team: _Team, rank: int, course: Course) -> dict[str, Tensor] | None:
    torch.set_num_threads(team.threads)
    runtime = team.runtime
    if not runtime.is_cpu:
        runtime = Runtime(torch.device("cuda", 0 if team.has_own_gpu else rank), runtime.dtype)
        torch.cuda.set_device(runtime.device)
    if team.host == _LOOPBACK:
        loopback = min(socket.if_nameindex())[1]
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    distributed.init_process_group(
        "gloo" if runtime.is_cpu else "nccl",
        store=TCPStore(team.host, team.port),
        rank=rank,
        world_size=team.workers,
    )
    try:
        store = _FirstWorkersCache(team.cache if rank == 0 else None)
        student = train_student(course, runtime, store, rank, team.workers)
    finally:
        distributed.destroy_process_group()
    return None if rank else student.cpu().state_dict()


class _FirstWorkersCache:
    """Only the first worker has a cache. It hands a checkpoint to the others."""

    def __init__(self, cache: Cache | None) -> None:
        self._cache = cache

    def get(self, key: str) -> NDArray[Any] | None:
        found = [self._cache.get(key) if self._cache else None]
        distributed.broadcast_object_list(found)
        return found[0]

    def put(self, key: str, array: NDArray[Any]) -> None:
        if self._cache:
            self._cache.put(key, array)

    def discard(self, key: str) -> None:
        if self._cache:
            self._cache.discard(key)
