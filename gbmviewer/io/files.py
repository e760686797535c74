"""Atomic writes, and conversion of I/O errors to messages that name the file."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from gbmviewer.core.errors import InputError, StorageError

PARTIAL_PREFIX = ".partial-"


def get_user_directory() -> Path:
    """Return the user's private data directory, which `GBMVIEWER_HOME` overrides."""
    return Path(os.environ.get("GBMVIEWER_HOME") or platformdirs.user_data_path("gbmviewer", appauthor=False))


@contextmanager
def report_read_errors(path: Path) -> Iterator[None]:
    """Prefix an `InputError` with `path`, and convert an `OSError` to an `InputError`."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{path}: {error}") from error
    except FileNotFoundError as error:
        raise InputError(f"{error.filename or path}: there is no such file. Check the path.") from error
    except OSError as error:
        raise InputError(
            f"{path}: the file or directory cannot be read ({error.strerror or error})."
        ) from error


def format_without_directory(error: InputError, directory: Path) -> str:
    """Return `error`'s message with `directory` reduced to its name, since reports must hold no paths."""
    return (
        str(error).replace(str(directory.resolve()), directory.name).replace(str(directory), directory.name)
    )


@contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` to a `StorageError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"{path}: the file or directory cannot be written ({error.strerror or error}). "
            "Free some space or choose another location."
        ) from error


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, then sync it and rename it to `path`."""
    temporary_path = path.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(4)}-{path.name[-60:]}")
    with report_write_errors(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary_path
            with temporary_path.open("r+b") as stream:
                os.fsync(stream.fileno())
            temporary_path.replace(path)
            _sync_directory(path.parent)
        finally:
            with suppress(OSError):
                temporary_path.unlink()


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def _sync_directory(directory: Path) -> None:
    # Windows and some network file systems cannot sync a directory.
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
