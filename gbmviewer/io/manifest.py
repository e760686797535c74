"""`patient.json`: everything about a patient except voxels."""

import codecs
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json

from gbmviewer.core.alignment import Alignment
from gbmviewer.core.errors import InputError
from gbmviewer.core.provenance import (
    Mapped,
    Provenance,
    compute_input_hashes,
    compute_registered_hash,
    get_input_name,
)
from gbmviewer.core.roles import CUSTOM_MAP_PREFIX, IMAGE_ROLES, MASK_ROLES, PREDICTION_ROLE, get_base_rank
from gbmviewer.core.timeline import Mark
from gbmviewer.core.visit import (
    AutoContourRecord,
    Diffusion,
    Drawings,
    Reader,
    RoiStatus,
    View,
    is_unreviewed,
)

FORMAT = 2
MAX_MANIFEST_BYTES = 20_000_000
_MAX_MAGNITUDE = 1e12

ContourStatus = Literal["none", "draft", "reviewed", "imported"]


def _validate_image_role(role: str) -> str:
    if role not in IMAGE_ROLES and role != PREDICTION_ROLE and not role.startswith(CUSTOM_MAP_PREFIX):
        raise ValueError(f"role must be an image role; got {role[:40]!r}")
    return role


def _validate_mask_role(role: str) -> str:
    if role not in MASK_ROLES:
        raise ValueError(f"role must be a mask role; got {role[:40]!r}")
    return role


def _check_vectors(vectors: Iterable[Sequence[float]]) -> None:
    if not all(len(vector) == 3 and max(map(abs, vector)) < _MAX_MAGNITUDE for vector in vectors):
        raise ValueError(f"a point or direction needs 3 components below {_MAX_MAGNITUDE:g}")


def _validate_diffusion(table: Diffusion) -> Diffusion:
    _check_vectors(table.bvecs)
    if not 0 < len(table.bvals) == len(table.bvecs) or max(map(abs, table.bvals)) > _MAX_MAGNITUDE:
        raise ValueError(
            f"bvals needs one value below {_MAX_MAGNITUDE:g} per direction; "
            f"got {len(table.bvals)} for {len(table.bvecs)}"
        )
    return table


def _validate_view(view: View) -> View:
    _check_vectors([view.cursor_mm])
    return view


def _validate_drawings(drawings: Drawings) -> Drawings:
    lines = [line for pair in drawings.diameters.values() for line in (pair.longest, pair.perpendicular)]
    _check_vectors(point for line in (*drawings.rulers, *lines) for point in line)
    return drawings


# The pattern keeps a manifest from pointing outside its directory.
StoredFile = Annotated[str, Field(pattern=r"^(image|roi)-[0-9a-f]+\.nii\.gz$")]


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class ImageRecord(Record):
    role: Annotated[str, AfterValidator(_validate_image_role)]
    file: StoredFile
    hash: str
    scale: Annotated[float, Field(gt=0, lt=_MAX_MAGNITUDE)] = 1.0
    diffusion: Annotated[Diffusion, AfterValidator(_validate_diffusion)] | None = None
    tags: dict[str, str] = {}
    notes: tuple[str, ...] = ()
    provenance: Provenance | None = None
    alignment: Alignment | None = None


class RoiRecord(Record):
    key: str
    file: StoredFile
    hash: str
    volume_ml: float
    reader: Reader
    name: str
    role: Annotated[str, AfterValidator(_validate_mask_role)] | None
    number: int
    colour: Annotated[str, Field(pattern=r"^#[0-9a-fA-F]{6}$")]
    status: RoiStatus
    locked: bool
    visible: bool
    filled: bool
    mapped: Mapped | None = None
    auto_contour: AutoContourRecord | None = None

    @property
    def is_unreviewed(self) -> bool:
        return is_unreviewed(self.auto_contour, self.status)


class VisitRecord(Record):
    name: str
    day: int | None = None
    marks: list[Mark] | None = None
    """None while they follow from the visit's name and day."""
    note: str = ""
    images: list[ImageRecord] = []
    rois: list[RoiRecord] = []
    view: Annotated[View, AfterValidator(_validate_view)] | None = None
    drawings: dict[Reader, Annotated[Drawings, AfterValidator(_validate_drawings)]] = {}
    alignments: dict[str, list[Alignment]] = {}
    """The transforms to the patient's other visits, by the hash of this visit's moving image."""

    def get_reference_role(self) -> str:
        """Return the role of the image that the others are registered to."""
        return min((image.role for image in self.images), key=lambda role: (get_base_rank(role), role))

    def get_image(self, role: str) -> ImageRecord | None:
        return next((image for image in self.images if image.role == role), None)

    def get_rois(self, role: str, reader: Reader = "first") -> list[RoiRecord]:
        return [roi for roi in self.rois if (roi.role, roi.reader) == (role, reader)]

    def get_status(self, role: str = "enhancing", reader: Reader = "first") -> ContourStatus:
        """Return the least advanced status among `reader`'s ROIs of `role`, or "none"."""
        statuses = {roi.status for roi in self.get_rois(role, reader)}
        order: tuple[ContourStatus, ...] = ("draft", "reviewed", "imported")
        return next((status for status in order if status in statuses), "none")

    def get_input_hashes(self) -> dict[str, str]:
        return compute_input_hashes(
            (
                (image.role, compute_registered_hash(image.role, image.hash, image.alignment), image.scale)
                for image in self.images
            ),
            (
                (get_input_name(roi.role, roi.mapped), roi.hash)
                for roi in self.rois
                if roi.reader == "first" and not roi.is_unreviewed
            ),
        )


class PatientRecord(Record):
    format: int = FORMAT
    synthetic: bool = False
    site: str = ""
    response: Literal[0, 1] | None = None
    clinical: dict[str, str] = {}
    response_baseline: str | None = None
    """The visit that the user chose as the baseline of the response criteria."""
    radiotherapy_end_day: int | None = None
    visits: list[VisitRecord] = []

    def get_visit(self, name: str) -> VisitRecord | None:
        return next((visit for visit in self.visits if visit.name == name), None)

    def get_files(self) -> set[str]:
        images = {image.file for visit in self.visits for image in visit.images}
        return images | {roi.file for visit in self.visits for roi in visit.rois}


def parse_versioned(content: bytes, current_format: int) -> dict[str, Any]:
    """Parse a JSON object whose `format` is at most `current_format`."""
    try:
        fields = from_json(content.removeprefix(codecs.BOM_UTF8), allow_inf_nan=False)
        version = int(fields["format"])
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise InputError("the JSON is damaged or has no format number. Restore it from a backup.") from error
    if version > current_format:
        raise InputError(
            f"the file was written by a newer gbmviewer (format {version}). Update gbmviewer to open it."
        )
    return fields


def create_validation_error(error: ValidationError) -> InputError:
    first_error = error.errors()[0]
    location = ".".join(map(str, first_error["loc"]))
    return InputError(f"the JSON is damaged at {location}: {first_error['msg']}. Restore it from a backup.")


def read_manifest(path: Path) -> PatientRecord:
    if path.stat().st_size > MAX_MANIFEST_BYTES:
        raise InputError(f"the manifest is larger than the limit of {MAX_MANIFEST_BYTES:,} bytes.")
    try:
        # Format 2 only adds optional fields, so format 1 needs no other migration.
        return PatientRecord.model_validate(parse_versioned(path.read_bytes(), FORMAT) | {"format": FORMAT})
    except ValidationError as error:
        raise create_validation_error(error) from error
