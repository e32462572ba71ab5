"""Zip and tar archives, read in place. No member is ever written to disk."""

import math
import os
import posixpath
import re
import tarfile
import zipfile
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rootshift.data.files import File, Reader, Store, StoredFile
from rootshift.data.sources.trees import DiskFolder, Listing, Tree
from rootshift.errors import RootshiftError, UnreadableItem
from rootshift.outputs import MANIFEST

MAX_MEMBERS = 2_000_000
MAX_MEMBER_BYTES = 2**30
# Pictures hardly compress, so an archive that unpacks to far more than its size is a bomb.
ALWAYS_UNPACKED_BYTES, MAX_EXPANSION = 4 * 10**9, 100

_ARCHIVE_SUFFIX = re.compile(r"\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
_ZIP_TAIL_BYTES = 2**16 + 100  # The end record, its comment, and the 64-bit record before it.
_ZIP_64_END = re.compile(rb"PK\x06\x06.{28}(.{8})", re.DOTALL)
_ZIP_END = re.compile(rb"PK\x05\x06.{6}(.{2})", re.DOTALL)
_ZIP_NAMES_ARE_UTF_8 = 0x800
_ABSENT = -1


def is_archive(name: str) -> bool:
    return bool(_ARCHIVE_SUFFIX.search(name))


def locate(path: Path, archives: dict[Path, Tree]) -> tuple[Tree, str | None]:
    """A folder, and the name of the file in it if `path` is not the folder itself."""
    if os.path.isdir(path):
        return DiskFolder(path), None
    outer = next((p for p in (path, *path.parents) if os.path.isfile(p)), None)
    if outer is None or not is_archive(outer.name):
        return DiskFolder(path.parent), path.name
    if outer not in archives:
        archives[outer] = _open_archive(outer)
    top, inner = archives[outer], path.relative_to(outer).as_posix()
    if inner == ".":
        # Packing the folder `photos` gives `photos.zip`, which holds nothing but that folder.
        packed = _ARCHIVE_SUFFIX.sub("", outer.name) + "/"
        filled = [folder for folder, names in top.listing().files.items() if _has_visible(names)]
        is_wrapped = filled and all(folder.startswith(packed) for folder in filled)
        return top.within(packed if is_wrapped else ""), None
    if not top.has(inner) and top.within(inner).listing().files:
        return top.within(inner), None
    return top.within(posixpath.dirname(inner)), path.name


def images_folder(root: str | Path | None) -> Tree:
    """Where paths start: `root`, which may lead into an archive, or else the working folder."""
    tree, file = locate(Path(root or ""), {})
    if file is not None:
        raise RootshiftError(f"{root}: no such folder of images")
    return tree


def _open_archive(path: Path) -> ArchiveFolder:
    archive = _Zip(path) if path.suffix.lower() == ".zip" else _Tar(path)
    try:
        archive.list_members()
    except RootshiftError:
        raise
    except Exception as error:  # Each compression fails in its own way.
        reason = str(error).partition("\n")[0]
        raise RootshiftError(f"{path}: the archive is damaged or cut short: {reason}") from error
    return ArchiveFolder(archive, "")


def check_unpacked(name: object, unpacked: int, packed: int) -> None:
    limit = max(ALWAYS_UNPACKED_BYTES, MAX_EXPANSION * packed)
    if unpacked > limit:
        raise RootshiftError(
            f"{name}: unpacks to {unpacked / 1e9:.1f} GB or more, "
            f"over the limit of {limit / 1e9:.1f} GB for a file of its size"
        )


class _Archive(Store):
    def __init__(self, path: Path) -> None:
        self.name, self.location = str(path), os.path.abspath(path)
        self.keys: dict[str, int] = {}  # By the member's path.
        self.folders: set[str] = set()
        self.unreadable: dict[str, str] = {}
        self._sizes: list[int] = []
        self._unpacked, self._packed = 0, path.stat().st_size

    @abstractmethod
    def list_members(self) -> None: ...

    def _add(self, name: str, size: int, *, is_folder: bool) -> str:
        """Record the next member, and return its path."""
        self._unpacked += size
        check_unpacked(self.name, self._unpacked, self._packed)
        self._check_members(len(self._sizes) + 1)
        path = _member_path(name)
        if is_folder:
            self.folders.add(path)
        else:
            self.keys[path] = len(self._sizes)
        self._sizes.append(size)
        return path

    def _check_members(self, count: int) -> None:
        if count > MAX_MEMBERS:
            raise RootshiftError(f"{self.name}: has more members than the limit of {MAX_MEMBERS:,}")

    def _size_of(self, key: int) -> int:
        if key == _ABSENT:
            raise UnreadableItem("is not in the archive")
        if self._sizes[key] > MAX_MEMBER_BYTES:
            raise UnreadableItem(f"is over the limit of {MAX_MEMBER_BYTES:,} bytes for a member")
        return self._sizes[key]


class _Zip(_Archive):
    def list_members(self) -> None:
        with open(self.location, "rb") as file:
            # zipfile would parse every entry before it told their number.
            file.seek(max(self._packed - _ZIP_TAIL_BYTES, 0))
            tail = file.read()
            ends = _ZIP_64_END.findall(tail) or _ZIP_END.findall(tail) or [b""]
            self._check_members(stated := int.from_bytes(ends[-1], "little"))
            with zipfile.ZipFile(file) as archive:
                members = archive.infolist()
        if len(members) < stated:
            raise ValueError(f"it lists {len(members)} of its {stated} members")
        for member in members:
            name = member.filename
            if not member.flag_bits & _ZIP_NAMES_ARE_UTF_8 and not name.isascii():
                with suppress(UnicodeError):  # macOS and Linux write UTF-8 without saying so.
                    name = name.encode("cp437").decode()
            self._add(name, member.file_size, is_folder=name.endswith(("/", "\\")))
        if any(member.flag_bits & 1 for member in members):
            raise RootshiftError(f"{self.name}: is encrypted; unpack it first")

    @contextmanager
    def opened(self, reader: Reader) -> Iterator[Callable[[int], bytes]]:
        with zipfile.ZipFile(self.location) as archive:
            members = archive.infolist()

            def read(key: int) -> bytes:
                size = self._size_of(key)
                with archive.open(members[key]) as member:
                    return member.read(size + 1)  # Past the end, so that the checksum is compared.

            yield read


class _Tar(_Archive):
    def list_members(self) -> None:
        self._offsets: list[int] = []
        links = {}
        with tarfile.open(self.location) as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
                path = self._add(member.name, member.size, is_folder=member.isdir())
                self._offsets.append(member.offset_data)
                if member.issym():
                    links[path] = posixpath.join(posixpath.dirname(path), member.linkname)
                elif member.issparse() or not (member.isfile() or member.isdir()):
                    links[path] = member.linkname if member.islnk() else ""
            # tarfile stops in silence at a header that is missing or damaged.
            archive.fileobj.seek(archive.offset)
            if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise ValueError("it lacks its end")
            archive.fileobj.read(tarfile.RECORDSIZE * 2)  # To gzip's checksum.
        for path, linked in links.items():
            linked = _member_path(linked)
            if linked in self.keys and linked not in links:
                self.keys[path] = self.keys[linked]
            else:
                del self.keys[path]
                self.unreadable[path] = "a special file, or a link to no file of the archive"

    @contextmanager
    def opened(self, reader: Reader) -> Iterator[Callable[[int], bytes]]:
        with tarfile.open(self.location) as archive:

            def read(key: int) -> bytes:
                size = self._size_of(key)
                archive.fileobj.seek(self._offsets[key])
                return archive.fileobj.read(size)

            yield read


class ArchiveFolder(Tree):
    def __init__(self, archive: _Archive, folder: str) -> None:
        self._archive, self._prefix = archive, folder and folder + "/"
        self.location = f"{archive.location}/{folder}"

    def listing(self, depth: float = math.inf) -> Listing:
        archive, start = self._archive, len(self._prefix)
        by_folder: dict[str, list[str]] = {
            folder[start:] + "/": [] for folder in archive.folders if self._is_here(folder)
        }
        for path in filter(self._is_here, archive.keys):
            cut = path.rfind("/") + 1
            by_folder.setdefault(path[start:cut], []).append(path[cut:])
        results = tuple(
            folder for folder, names in by_folder.items() if folder and MANIFEST in names
        )
        listing = Listing()
        for folder, names in by_folder.items():
            parts = folder.split("/")[:-1]
            is_entered = (
                listing.enters("".join(f"{above}/" for above in parts[:level]), part)
                for level, part in enumerate(parts)
            )
            if len(parts) <= depth and not folder.startswith(results) and all(is_entered):
                listing.files[folder] = names
        for path in filter(self._is_here, archive.unreadable):
            listing.unreadable[path[start:]] = archive.unreadable[path]
        return listing

    def file(self, path: str) -> File:
        archive, path = self._archive, self._join(path)
        return StoredFile(archive, archive.keys.get(path, _ABSENT), archive.location, "/" + path)

    def has(self, path: str) -> bool:
        return self._join(path) in self._archive.keys

    def within(self, folder: str) -> Tree:
        return ArchiveFolder(self._archive, self._join(folder))

    def _is_here(self, path: str) -> bool:
        return path.startswith(self._prefix) and path != ""

    def _join(self, path: str) -> str:
        return _member_path(self._prefix + path)


def _has_visible(names: list[str]) -> bool:
    return any(not name.startswith(".") for name in names)


def _member_path(name: str) -> str:
    """From the top of the archive, whatever dots and slashes its maker put before it."""
    return posixpath.normpath("/" + name.replace("\\", "/")).lstrip("/")
