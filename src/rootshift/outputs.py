"""Writing results so that a kill leaves the old one or the new one, and users' files stay.

A result folder lists what rootshift wrote there in a manifest. A new result is staged inside
the folder and committed by one rename. Its files then move into place; if that is cut short,
whoever next opens the folder finishes it.
"""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rootshift.cache import Cache, cache_key
from rootshift.errors import RootshiftError

MANIFEST = ".rootshift-manifest.json"
_STAGED = ".rootshift-staged"
_COMMITTED = ".rootshift-committed"
_LOCK = ".rootshift-lock"
_LABELLING_LOCK = ".rootshift-labelling"
_SIGNATURE_BYTES = 512


@contextmanager
def staged_folder(
    folder: Path, kind: str, *, keep_edits: tuple[str, ...] = (), database: str | None = None
) -> Iterator[Path]:
    """Yield an empty folder whose files replace the `kind` of result in `folder` at the end.

    Enter this before the long work, so that an unusable `folder` is found at once. Files named
    in `keep_edits` are for the user to fill in, and stay as they are once edited.

    A `database` is a file in `folder` that each run adds to, so those runs wait for each other.
    """
    is_new = not folder.exists()
    stage = folder / _STAGED
    with _naming(folder):
        _refuse_foreign_folder(folder, kind, database)
        folder.mkdir(parents=True, exist_ok=True)
        with _acquire(folder / _LOCK, wait=bool(database)):
            try:
                _finish_commit(folder)
                shutil.rmtree(stage, ignore_errors=True)
                stage.mkdir()
                yield stage
                _commit(folder, kind, keep_edits)
            finally:
                shutil.rmtree(stage, ignore_errors=True)
                if is_new and {path.name for path in folder.iterdir()} <= {_LOCK}:
                    shutil.rmtree(folder, ignore_errors=True)


def read_description(folder: Path, name: str, *, kind: str, newest_format: int) -> dict[str, Any]:
    """The JSON file that describes a saved result, once the folder holds one whole result."""
    if is_changing(folder):
        with _naming(folder), _acquire(folder / _LOCK, wait=True):
            _finish_commit(folder)
    if not (folder / name).is_file():
        raise RootshiftError(f"{folder}: is not a rootshift {kind} (it has no {name})")
    try:
        description = json.loads((folder / name).read_bytes())
        is_newer = description["format"] > newest_format
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise RootshiftError(f"{folder}: the {kind} is damaged: {name}: {error}") from error
    if is_newer:
        raise RootshiftError(
            f"{folder}: the {kind} has format {description['format']}, newer than this "
            f"rootshift reads ({newest_format}); upgrade rootshift"
        )
    return description


def is_changing(folder: Path) -> bool:
    """Whether a new result's files are moving into place, so that some may still be the old."""
    return (folder / _COMMITTED).exists()


@contextmanager
def labelling_lock(folder: Path) -> Iterator[None]:
    """Two runs of `label` would overwrite each other's answers."""
    with _naming(folder):
        lock = _acquire(folder / _LABELLING_LOCK, wait=False, job="labelling for")
    with lock:
        yield


@contextmanager
def staged_file(path: Path, *, signature: bytes) -> Iterator[Path]:
    """Yield a path whose content replaces `path` at the end.

    An existing file is replaced only if it is empty or `signature`, the mark of rootshift's
    own files of this kind, stands near its start.
    """
    partial = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    with _naming(path):
        if path.exists():
            if not path.is_file():
                raise RootshiftError(f"{path}: exists and is not a file; choose another name")
            with path.open("rb") as file:
                start = file.read(_SIGNATURE_BYTES)
            if start and signature not in start:
                raise RootshiftError(f"{path}: rootshift did not write it; choose another name")
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
        try:
            yield partial
            _flush(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def keep_if_edited(path: Path, new: Path, cache: Cache) -> Path | None:
    """Copy the table at `path` before `new` replaces it, unless rootshift wrote just these bytes.

    A single file has no manifest, so the cache remembers that. If it forgets, a copy is made.
    """
    import numpy as np

    digest = file_digest(new)
    cache.put(cache_key("written", digest), np.zeros(0))
    if not path.is_file() or not path.stat().st_size or (old := file_digest(path)) == digest:
        return None
    return _keep_copy(path, old) if cache.get(cache_key("written", old)) is None else None


def _keep_copy(path: Path, digest: str) -> Path:
    return Path(shutil.copy(path, path.with_suffix(f".edited-{digest[:8]}{path.suffix}")))


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RootshiftError(f"{path}: cannot write: {error.strerror or error}") from error


def _acquire(lock: Path, *, wait: bool, job: str = "writing to") -> AbstractContextManager[object]:
    try:
        return FileLock(lock).acquire(blocking=wait)
    except Timeout:
        raise RootshiftError(f"{lock.parent}: another rootshift run is {job} it") from None


def _read_manifest(folder: Path) -> tuple[str | None, dict[str, str | None]]:
    """The kind of result in `folder` and its files, each table with its digest."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        kind, files = manifest["kind"], dict(manifest["files"])
    except FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError:
        return None, {}
    # A manifest that came with a downloaded model must not name files outside it.
    root = folder.resolve()
    return kind, {
        name: digest
        for name, digest in files.items()
        if (root / name).resolve().is_relative_to(root)
    }


def _refuse_foreign_folder(folder: Path, kind: str, database: str | None) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise RootshiftError(f"{folder}: is a file; give a folder for the {kind}")
    found = _read_manifest(folder / _COMMITTED)[0] or _read_manifest(folder)[0]
    in_use = any(not path.name.startswith(".") for path in folder.iterdir())
    # Looked for last, since another run may be making it just now.
    if in_use and found != kind and not (database and (folder / database).is_file()):
        raise RootshiftError(
            f"{folder}: is not empty and is not a rootshift {kind}; choose another folder"
        )


def _commit(folder: Path, kind: str, keep_edits: tuple[str, ...]) -> None:
    stage = folder / _STAGED
    _, previous = _read_manifest(folder)
    files = {
        path.relative_to(stage).as_posix(): file_digest(path) if _is_editable(path) else None
        for path in sorted(stage.rglob("*"))
        if path.is_file()
    }
    for name in files.keys() - previous.keys():
        if os.path.lexists(folder / name):
            raise RootshiftError(f"{folder / name}: rootshift did not write it; move it away")
    for name, digest in previous.items():
        path = folder / name
        if digest and path.is_file() and (edited := file_digest(path)) != digest:
            if name in keep_edits:
                (stage / name).unlink(missing_ok=True)
                files[name] = digest
            else:
                _keep_copy(path, edited)
    (stage / MANIFEST).write_text(json.dumps({"kind": kind, "files": files}, indent=1))
    for path in stage.rglob("*"):
        if path.is_file():
            _flush(path)
    stage.rename(folder / _COMMITTED)
    _finish_commit(folder)


def _is_editable(path: Path) -> bool:
    """People correct tables and YOLO labels by hand."""
    return path.suffix in (".csv", ".txt", ".yaml")


def _finish_commit(folder: Path) -> None:
    """Move a committed result into place. Safe to repeat from any point."""
    committed = folder / _COMMITTED
    if (committed / MANIFEST).exists():
        _, files = _read_manifest(committed)
        for name in _read_manifest(folder)[1].keys() - files.keys():
            (folder / name).unlink(missing_ok=True)
            with suppress(OSError):
                os.removedirs((folder / name).parent)
        for name in [*files, MANIFEST]:
            if (committed / name).exists():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (committed / name).replace(folder / name)
    shutil.rmtree(committed, ignore_errors=True)


def _flush(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())
