"""A folder of files, on disk or in an archive, behind one interface."""

import math
import os
import re
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass, field

from rootshift.data.files import DiskFile, File
from rootshift.outputs import MANIFEST

_SYSTEM_FOLDER = re.compile(
    r"__MACOSX|__pycache__|@eaDir|\$RECYCLE\.BIN|System Volume Information"
    r"|\.(ipynb_checkpoints|git|svn|hg|dvc|venv|cache|huggingface|idea|vscode|thumbnails"
    r"|AppleDouble|fseventsd|Spotlight.*|Trash.*|rootshift.*)"
)


@dataclass
class Listing:
    """Folders are named from the top, with a slash at the end. The top itself is ''."""

    files: dict[str, list[str]] = field(default_factory=dict)  # The names in each folder.
    unreadable: dict[str, str] = field(default_factory=dict)  # Why, by path.
    hidden: list[str] = field(default_factory=list)  # Folders that no system is known to make.

    def enters(self, parent: str, name: str) -> bool:
        if _SYSTEM_FOLDER.fullmatch(name):
            return False
        if name.startswith("."):
            self.hidden.append(parent + name)
        return not name.startswith(".")


class Tree(ABC):
    location: str  # Absolute.

    @abstractmethod
    def listing(self, depth: float = math.inf) -> Listing:
        """Without hidden folders and rootshift's own results."""

    @abstractmethod
    def file(self, path: str) -> File:
        """The file at a path from here, whether or not it exists."""

    @abstractmethod
    def has(self, path: str) -> bool: ...

    @abstractmethod
    def within(self, folder: str) -> Tree: ...


class DiskFolder(Tree):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.location = os.path.join(os.getcwd(), path)
        self._prefix = os.path.join(self.location, "")

    def listing(self, depth: float = math.inf) -> Listing:
        """Links are followed, and each folder is entered once."""
        listing, pending, seen = Listing(), deque([""]), set()
        while pending:
            folder = pending.popleft()
            if (real := os.path.realpath(self._prefix + folder)) in seen:
                continue
            seen.add(real)
            try:
                entries = list(os.scandir(self._prefix + folder))
            except OSError as error:
                listing.unreadable[folder or "."] = f"an unreadable folder: {error.strerror}"
                continue
            files = listing.files[folder] = []
            others = []
            for entry in entries:
                # Only a link needs another call to the system.
                is_file = os.path.isfile(entry) if entry.is_symlink() else entry.is_file()
                files.append(entry.name) if is_file else others.append(entry)
            for entry in sorted(others, key=lambda entry: entry.name):
                path = folder + entry.name
                if not os.path.isdir(entry):
                    listing.unreadable[path] = "a broken link or a special file"
                elif path.count("/") >= depth or not listing.enters(folder, entry.name):
                    continue
                elif entry.is_symlink():
                    # Links wait, so that a folder goes by its own name where it has one. One
                    # that leads back above the collection would pull in its neighbours.
                    if not (real + os.sep).startswith(os.path.join(os.path.realpath(entry), "")):
                        pending.append(path + "/")
                elif not os.path.lexists(os.path.join(entry, MANIFEST)):
                    pending.appendleft(path + "/")
        return listing

    def file(self, path: str) -> File:
        return DiskFile(self._join(path))

    def has(self, path: str) -> bool:
        return os.path.isfile(self._join(path))

    def within(self, folder: str) -> Tree:
        return DiskFolder(self._join(folder))

    def _join(self, path: str) -> str:
        """`os.path.join`, which takes longer than the rest of listing a file."""
        return path if path[:1] == "/" or (os.name == "nt" and ":" in path) else self._prefix + path
