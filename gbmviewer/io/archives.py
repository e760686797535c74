"""Zip archives of DICOM files, extracted to a temporary directory for as long as they are in use."""

import shutil
import tempfile
import weakref
import zipfile
import zlib
from collections import deque
from pathlib import Path, PurePosixPath

from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, ignore_progress
from gbmviewer.io.files import report_write_errors

MAX_UNPACKED_BYTES = 20_000_000_000
MAX_ENTRIES = 200_000

_DIRECTORY_PREFIX = "gbmviewer-zip-"
_BLOCK_BYTES = 1 << 20
_MAX_NAME_BYTES = 200
_ENCRYPTED_FLAG = 0x1


class ExtractedArchive:
    """The files of the archive `path`, in `directory`, which is deleted with this object or at exit."""

    def __init__(self, path: Path) -> None:
        self.path, self.size_bytes = path, 0
        self.directory = Path(tempfile.mkdtemp(prefix=_DIRECTORY_PREFIX)).resolve()
        self.delete = weakref.finalize(self, shutil.rmtree, self.directory, ignore_errors=True)


_archives: weakref.WeakValueDictionary[tuple[Path, int, int], ExtractedArchive] = (
    weakref.WeakValueDictionary()
)
# A command reads its image, and then lists that image's files for an ROI.
_recent_archives: deque[ExtractedArchive] = deque(maxlen=4)


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(".zip") and path.is_file()


def extract_archive(
    path: Path, progress: Progress = ignore_progress, used_bytes: int = 0
) -> ExtractedArchive:
    """Extract the zip file `path`, unless that is already done. Raise InputError beyond the limits.

    `used_bytes` is the part of MAX_UNPACKED_BYTES that other archives of the same import have taken.
    """
    path, status = path.resolve(), path.stat()
    key = path, status.st_size, status.st_mtime_ns
    if (extracted := _archives.get(key)) is None:
        extracted = ExtractedArchive(path)
        try:
            _extract_entries(extracted, progress, used_bytes)
        except BaseException:
            extracted.delete()
            raise
        _archives[key] = extracted
    if extracted not in _recent_archives:
        _recent_archives.append(extracted)
    return extracted


def get_archive_path(path: Path) -> Path:
    """Return an extracted `path` as ARCHIVE.zip/ENTRY, which outlasts the extraction; another unchanged."""
    for extracted in list(_archives.values()) if _DIRECTORY_PREFIX in str(path) else ():
        if path.is_relative_to(extracted.directory):
            return extracted.path / path.relative_to(extracted.directory)
    return path


def resolve_archive_path(path: Path) -> Path:
    """Return the readable path for a result of `get_archive_path`, extracting its archive if necessary."""
    if ".zip" in str(path).lower() and (archive := next(filter(is_archive, path.parents), None)):
        return extract_archive(archive).directory / path.relative_to(archive)
    return path


def replace_extracted_paths(text: str) -> str:
    """Return `text` with each temporary directory replaced by the path of its archive."""
    for extracted in list(_archives.values()) if _DIRECTORY_PREFIX in text else ():
        text = text.replace(str(extracted.directory), str(extracted.path))
    return text


def _extract_entries(extracted: ExtractedArchive, progress: Progress, used_bytes: int) -> None:
    try:
        with zipfile.ZipFile(extracted.path) as archive:
            entries = archive.infolist()
            extracted.size_bytes = sum(entry.file_size for entry in entries)
            _check_entries(entries, extracted, used_bytes)
            for index, entry in enumerate(entries):
                progress(index / len(entries), f"Unpacking {extracted.path.name}")
                if output_path := _get_output_path(extracted.directory, entry, index):
                    # zipfile stops at the stated size and verifies the checksum.
                    with archive.open(entry) as source, report_write_errors(extracted.directory):
                        output_path.parent.mkdir(parents=True, exist_ok=True)
                        with output_path.open("xb") as output:
                            shutil.copyfileobj(source, output, _BLOCK_BYTES)
    except NotImplementedError as error:
        raise InputError(f"the archive cannot be read ({error}). Unpack it first.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError("the zip archive is truncated or damaged. Copy or download it again.") from error


def _check_entries(entries: list[zipfile.ZipInfo], extracted: ExtractedArchive, used_bytes: int) -> None:
    if len(entries) > MAX_ENTRIES:
        raise InputError(
            f"the archive has {len(entries):,} entries; the limit is {MAX_ENTRIES:,}. Unpack it first."
        )
    size_bytes, output_directory = extracted.size_bytes, extracted.directory
    if used_bytes + size_bytes > MAX_UNPACKED_BYTES:
        raise InputError(
            f"the archive unpacks to {size_bytes:,} bytes; the limit for one import is "
            f"{MAX_UNPACKED_BYTES:,}. Unpack it first."
        )
    if size_bytes > (free_bytes := shutil.disk_usage(output_directory).free):
        raise InputError(
            f"the archive unpacks to {size_bytes:,} bytes, and {output_directory.parent} has {free_bytes:,} "
            "free. Unpack it elsewhere first."
        )
    if any(entry.flag_bits & _ENCRYPTED_FLAG for entry in entries):
        raise InputError("the archive is encrypted. Unpack it with its password first.")


def _get_output_path(directory: Path, entry: zipfile.ZipInfo, index: int) -> Path | None:
    """Return an unused path inside `directory` for `entry`; None for a directory or macOS's metadata."""
    name = entry.filename.replace("\\", "/")
    parts = [part.replace(":", "_") for part in PurePosixPath(name.lstrip("/")).parts if part != ".."]
    if not parts or name.endswith("/") or "__MACOSX" in parts:
        return None
    if max(len(part.encode(errors="replace")) for part in parts) <= _MAX_NAME_BYTES:
        path = directory.joinpath(*parts)
        if not path.exists():  # an archive may repeat a name
            return path
    return directory / f"entry-{index}"
