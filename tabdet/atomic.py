"""Writing a file so that readers see the old one or the new one, never half of either.

Windows does not let a file be replaced or removed while any program has it open.
"""

from __future__ import annotations

import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
IN_USE = "another program has it open, or you lack the permission"
_PAUSES = 0.01, 0.03, 0.1, 0.3, 0.6  # seconds
_ON_WINDOWS = os.name == "nt"


class SavedAside(PermissionError):
    """The old file could not be replaced, so the new one lies at its `aside`."""


@contextmanager
def replacing(path: str | PathLike[str]) -> Iterator[Path]:
    """Gives an empty file, which takes the place of `path` unless the block raises.

    It takes the old file's group and permissions, so a private file stays private.
    """
    temporary = _create_beside(path)
    try:
        yield temporary
        with temporary.open("ab") as file:
            os.fsync(file.fileno())
        with suppress(OSError):  # There is no old file, or this disk has no permissions.
            old = Path(path).stat()
            has_group = old.st_gid == temporary.stat().st_gid
            with suppress(PermissionError, AttributeError):
                os.chown(temporary, -1, old.st_gid)
                has_group = True
            temporary.chmod(old.st_mode & (0o777 if has_group else 0o707))
        try:
            _move(temporary, path)
        except PermissionError as error:
            with suppress(OSError):
                temporary.replace(aside(path))
            if temporary.exists():
                raise
            raise SavedAside(f"{error} It is unchanged; the new one is {aside(path)}.") from None
    finally:
        discard(temporary)


def aside(path: str | PathLike[str]) -> Path:
    return Path(path).with_suffix(f".unsaved{Path(path).suffix}")


def check_writable(path: str | PathLike[str]) -> None:
    """Raises now what `replacing` would raise after the work."""
    check_creatable(path)
    with suppress(FileNotFoundError):
        _move(Path(path).resolve(), path)  # This changes nothing, but fails if the file is open.


def check_creatable(path: str | PathLike[str]) -> None:
    discard(_create_beside(path))


def patiently(action: Callable[[], T]) -> T:
    """Tries for a second, as virus scanners and indexers open each new file for a moment."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            return action()
        time.sleep(pause)
    return action()


def discard(path: Path) -> None:
    """A file that cannot be removed is no reason to fail."""
    with suppress(OSError):
        path.unlink()


def remove_leftovers(folder: Path) -> None:
    """The halves that killed writers left. A recent one may have a live writer."""
    for path in folder.glob(".*.tmp"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > 3600:
                path.unlink()


def _create_beside(path: str | PathLike[str]) -> Path:
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if os.fspath(path).endswith(("/", os.sep)) or (Path(path).exists() and not target.is_file()):
        raise OSError(f"Cannot write {path}: it is a folder or a device, not a file.")
    if _ON_WINDOWS and target.exists() and not target.stat().st_mode & 0o200:
        raise PermissionError(f"Cannot write {path}: it is read-only.")
    temporary = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        temporary.touch(0o600 if target.exists() else 0o666, exist_ok=False)
    except OSError as error:
        raise _named(error, path, error.strerror) from error
    return temporary


def _move(source: Path, path: str | PathLike[str]) -> None:
    try:
        patiently(lambda: source.replace(Path(path).resolve()))
    except OSError as error:
        cause = IN_USE if isinstance(error, PermissionError) else error.strerror
        raise _named(error, path, cause) from None


def _named(error: OSError, path: str | PathLike[str], cause: str | None) -> OSError:
    """The system's message names the temporary file, which the user does not know."""
    named = type(error)(f"Cannot write {path}: {cause}.")
    named.errno = error.errno
    return named
