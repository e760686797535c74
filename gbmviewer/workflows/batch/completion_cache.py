"""A cache of the patients for which nothing is pending.

Whether a result is pending can depend on an image's grid and timing, so a patient is loaded in full once. The
cache file then holds a digest of the manifest fields that the answer depends on, and a hash of the manifest's
bytes, so that an unchanged manifest need not be parsed.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import xxhash

from gbmviewer.core.errors import InputError
from gbmviewer.core.roles import PREDICTION_ROLE
from gbmviewer.core.versions import POLICY_VERSION, VERSION
from gbmviewer.io.files import report_read_errors
from gbmviewer.io.manifest import MAX_MANIFEST_BYTES
from gbmviewer.io.model_file import list_project_models
from gbmviewer.io.patient import MANIFEST, Patient

CACHE_FILE_NAME = ".batch"

_RULES_VERSION = f"{VERSION}+{POLICY_VERSION}"
_DIGEST_FIELDS = {"synthetic": True, "visits": {"__all__": {"name", "day", "marks", "images", "alignments"}}}


@dataclass(frozen=True)
class ModelFile:
    path: Path
    hash: str


def find_newest_model(project: Path) -> ModelFile | None:
    for path in list_project_models(project, "enhancement")[-1:]:
        from gbmviewer.workflows.enhancement.model import EnhancementModel

        EnhancementModel.load(path)  # a damaged model is reported once, not by every patient
        with report_read_errors(path):
            return ModelFile(path.resolve(), xxhash.xxh3_64_hexdigest(path.read_bytes()))
    return None


def is_cached_complete(directory: Path, model: ModelFile | None) -> bool:
    """Return whether the cache is valid. False for an unreadable patient, whose update reports the cause."""
    try:
        digest, _, manifest_hash = (directory / CACHE_FILE_NAME).read_bytes().partition(b" ")
        files = {name for name in os.listdir(directory) if name.endswith(".nii.gz")}  # noqa: PTH208
        current_hash = _hash_manifest(directory, files, model)
        if manifest_hash != current_hash:
            patient = Patient.open(directory)
            if digest != _compute_digest(patient, model) or not patient.record.get_files() <= files:
                return False
            _write_cache(directory, digest + b" " + current_hash)
    except (InputError, OSError):
        return False
    return True


def mark_complete(patient: Patient, model: ModelFile | None) -> None:
    _write_cache(patient.folder, _compute_digest(patient, model))
    is_cached_complete(patient.folder, model)  # adds the manifest hash, unless it was modified


def _write_cache(directory: Path, content: bytes) -> None:
    # A lost or truncated cache file only causes another full update.
    with suppress(OSError):
        (directory / CACHE_FILE_NAME).write_bytes(content)


def _hash_manifest(directory: Path, files: set[str], model: ModelFile | None) -> bytes:
    with (directory / MANIFEST).open("rb") as stream:
        hasher = xxhash.xxh3_128(stream.read(MAX_MANIFEST_BYTES))
    hasher.update(repr((_RULES_VERSION, model and model.hash, sorted(files))).encode())
    return hasher.hexdigest().encode()


def _compute_digest(patient: Patient, model: ModelFile | None) -> bytes:
    record = patient.record
    parts = [_RULES_VERSION, record.model_dump_json(include=_DIGEST_FIELDS)]  # type: ignore[arg-type]
    if model:  # only a prediction depends on contours
        parts += [
            model.hash,
            *(repr(visit.get_input_hashes()) for visit in record.visits if visit.get_image(PREDICTION_ROLE)),
        ]
    return xxhash.xxh3_128_hexdigest("\n".join(parts).encode()).encode()
