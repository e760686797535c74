"""A project is a directory of patient directories."""

import os
import re
import shutil
import tempfile
import time
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gbmviewer.core.errors import InputError
from gbmviewer.io.files import PARTIAL_PREFIX, report_read_errors, report_write_errors
from gbmviewer.io.patient import is_patient

MAX_ID_LENGTH = 64

_ABANDONED_SECONDS = 24 * 3600

# The directory names that Windows rejects, so that a project is portable.
_UNSAFE_ID = re.compile(
    r'[<>:"/\\|?*\x00-\x1f]|^\.|[. ]$|^(con|prn|aux|nul|com\d|lpt\d)($|\.)', re.IGNORECASE
)


def check_patient_id(patient_id: str) -> None:
    if not 0 < len(patient_id) <= MAX_ID_LENGTH or _UNSAFE_ID.search(patient_id):
        raise InputError(
            f"{patient_id[: 2 * MAX_ID_LENGTH]!r} cannot name a patient's directory. "
            f"Use up to {MAX_ID_LENGTH} characters, "
            'none of < > : " / \\ | ? *, and no dot at either end.'
        )


def normalize_name(name: str) -> str:
    """Return `name` case-folded and Unicode-normalised, for comparison."""
    return unicodedata.normalize("NFKC", name).casefold()


def check_distinct_ids(patient_ids: Iterable[str]) -> None:
    """Reject IDs that differ only in letter case: they name one directory on Windows and macOS."""
    ids_by_key: dict[str, str] = {}
    for patient_id in patient_ids:
        if (other := ids_by_key.setdefault(normalize_name(patient_id), patient_id)) != patient_id:
            raise InputError(
                f"the IDs '{other}' and '{patient_id}' differ in letter case alone. Spell them alike."
            )


def get_natural_sort_key(name: str) -> list[str]:
    """Return a sort key that orders P2 before P10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name.casefold())]


def list_patient_directories(project: Path) -> list[Path]:
    """Return the patient directories of `project` in natural order; empty if it is no project."""
    if not project.is_dir():
        return []
    with report_read_errors(project):
        names = [entry.name for entry in os.scandir(project) if entry.is_dir()]
    patients, unreadable = [], []
    for name in names:
        try:
            if not name.startswith(".") and name != "lost+found" and is_patient(project / name):
                patients.append(name)
        except PermissionError:
            unreadable.append(name)
    # An unreadable directory is probably a patient, and must not be dropped from a cohort silently.
    return (
        [project / name for name in sorted(patients + unreadable, key=get_natural_sort_key)]
        if patients
        else []
    )


def require_patient_directories(project: Path) -> list[Path]:
    if directories := list_patient_directories(project):
        return directories
    raise InputError(
        f"{project}: the directory is not a project, since it holds no patient. Import some first."
    )


@contextmanager
def open_staging_project(project: Path) -> Iterator[Path]:
    """Yield a temporary project inside `project`. A new `project` that stays empty is removed again."""
    is_new = not project.exists()
    try:
        with report_write_errors(project):
            project.mkdir(parents=True, exist_ok=True)
            _remove_abandoned_staging(project)
            staging = tempfile.TemporaryDirectory(
                prefix=PARTIAL_PREFIX, dir=project, ignore_cleanup_errors=True
            )
        with staging:
            yield Path(staging.name)
    finally:
        if is_new:
            with suppress(OSError):
                project.rmdir()


def _remove_abandoned_staging(project: Path) -> None:
    """Remove the staging projects of killed imports."""
    for directory in project.glob(f"{PARTIAL_PREFIX}*/"):
        with suppress(OSError):
            if time.time() - directory.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(directory)
