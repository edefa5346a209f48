"""Writing a file so that readers see the old one or the new one, never half of either."""

from __future__ import annotations

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path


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
        temporary.replace(Path(path).resolve())
    finally:
        temporary.unlink(missing_ok=True)


def check_writable(path: str | PathLike[str]) -> None:
    _create_beside(path).unlink()


def remove_leftovers(folder: Path) -> None:
    """The halves that killed writers left. A recent one may have a live writer."""
    for path in folder.glob(".*.tmp"):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > 3600:
                path.unlink()


def _create_beside(path: str | PathLike[str]) -> Path:
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if os.fspath(path).endswith(("/", os.sep)) or (Path(path).exists() and not target.is_file()):
        raise OSError(f"Cannot write {path}: it is a folder or a device, not a file.")
    temporary = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        temporary.touch(0o600 if target.exists() else 0o666, exist_ok=False)
    except OSError as error:
        named = type(error)(f"Cannot write {path}: {error.strerror}.")
        named.errno = error.errno
        raise named from error
    return temporary
