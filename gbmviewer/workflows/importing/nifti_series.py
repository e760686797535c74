"""From image files to series: one for each image, and one for each label of a mask."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import nibabel as nib

from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress
from gbmviewer.core.series_names import is_mask_name, parse_series_name
from gbmviewer.io.images import get_image_stem, read_scan
from gbmviewer.io.nifti import NIFTI_SUFFIXES
from gbmviewer.io.rois.formats import read_rois
from gbmviewer.io.rois.nifti import get_names_path
from gbmviewer.workflows.importing.contrast_phase import UNKNOWN_PHASE
from gbmviewer.workflows.importing.located_file import LocatedFile
from gbmviewer.workflows.importing.public_collections import SEGMENTATION_NAMES, propose_label_roles
from gbmviewer.workflows.importing.records import (
    UNDATED_VISIT,
    DiscoveredSeries,
    DiscoveryResult,
    RoleProposal,
    VisitKey,
)
from gbmviewer.workflows.importing.report import SkippedSource
from gbmviewer.workflows.importing.visit_labels import create_visit_keys
from gbmviewer.workflows.reading import infer_mask_role

_SIDECAR_SUFFIXES = (".json", ".bval", ".bvec")
_VOXEL_SUFFIXES = (".img", ".img.gz", ".raw", ".raw.gz", ".zraw")
_UNKNOWN_LABEL = RoleProposal(
    None,
    "the file's name and values do not show what this label marks",
    ("enhancing", "necrosis", "cavity", "edema"),
)


@dataclass(frozen=True)
class _MaskSummary:
    slice_count: int
    roles: dict[int, str | None]
    """The role that the file itself states for each label."""
    values: frozenset[int]
    """The labels that have voxels."""


def get_voxel_files(image: Path) -> list[Path]:
    """Return the files beside the header `image` that hold its voxels."""
    paths = (image.with_name(get_image_stem(image) + suffix) for suffix in _VOXEL_SUFFIXES)
    return [path for path in paths if path.is_file()]


def exclude_companions(paths: Collection[Path], images: Collection[Path]) -> list[Path]:
    """Return the `paths` that are neither one of `images` nor read along with one."""
    excluded = set(images)
    for image in images:
        excluded.update(get_voxel_files(image), [get_names_path(image)])
        excluded.update(image.with_name(get_image_stem(image) + suffix) for suffix in _SIDECAR_SUFFIXES)
    return [path for path in paths if path not in excluded] if excluded else list(paths)


def discover_file_series(
    files: Sequence[LocatedFile], progress: Progress, on_series: Callable[[DiscoveredSeries], None] | None
) -> DiscoveryResult:
    """Return the series of `files`. `on_series` receives each image as soon as its header is read."""
    result, visit_keys = DiscoveryResult(), create_visit_keys({file.visit for file in files})
    masks: dict[LocatedFile, _MaskSummary] = {}
    for index, file in enumerate(files):
        progress(index / len(files), f"Reading images: {index:,} of {len(files):,} files")
        try:
            if is_mask_name(file.content):
                masks[file] = _summarise_mask(file.path)
                continue
            series = _create_series(file, visit_keys, _count_slices(file.path), _propose_image_role(file))
        except InputError as error:
            result.skipped.append(SkippedSource(str(file.path), str(error).removeprefix(f"{file.path}: ")))
        else:
            result.series.append(series)
            if on_series:
                on_series(series)
    tree_values: dict[tuple[object, str], set[int]] = defaultdict(set)
    for file, mask in masks.items():
        tree_values[file.collection, file.content.lower()].update(mask.values)
    for file, mask in masks.items():
        result.series += _create_mask_series(
            file, mask, tree_values[file.collection, file.content.lower()], visit_keys
        )
    return result


def _summarise_mask(path: Path) -> _MaskSummary:
    rois = read_rois(path).rois
    values = frozenset(roi.number for roi in rois if roi.mask)
    return _MaskSummary(rois[0].mask.grid.shape[2], {roi.number: roi.role for roi in rois}, values)


def _create_mask_series(
    file: LocatedFile, mask: _MaskSummary, tree_values: Collection[int], visit_keys: Mapping[str, VisitKey]
) -> list[DiscoveredSeries]:
    proposals = {}
    if file.collection and file.content.lower() in SEGMENTATION_NAMES:
        proposals = propose_label_roles(file.collection, mask.values, tree_values)
    if not proposals and len(mask.roles) == 1:
        ((label, stated_role),) = mask.roles.items()
        if role := stated_role or infer_mask_role(file.content):
            return [_create_series(file, visit_keys, mask.slice_count, RoleProposal(role), label)]
    proposals = proposals or {
        label: RoleProposal(role) if role else _UNKNOWN_LABEL for label, role in mask.roles.items()
    }
    return [
        replace(
            _create_series(file, visit_keys, mask.slice_count, proposal, label),
            protocol=f"{file.content}, label {label}",
        )
        for label, proposal in proposals.items()
    ]


def _create_series(
    file: LocatedFile,
    visit_keys: Mapping[str, VisitKey],
    image_count: int,
    proposal: RoleProposal,
    label: int | None = None,
) -> DiscoveredSeries:
    visit_key = visit_keys[file.visit]
    return DiscoveredSeries(
        patient=file.patient,
        visit=file.visit or UNDATED_VISIT,
        protocol=file.content or "unnamed",
        image_count=image_count,
        **vars(proposal),
        path=file.path,
        hospital_id=file.patient,
        identity=f"files {file.scope}/{file.patient}",
        alternative_ids=file.alternative_ids,
        visit_key=replace(visit_key, day=file.day or visit_key.day),
        label=label,
        derived=file.derived,
        in_template_space=file.in_template_space,
        # Of T1c and T1c_bias the plainer name, and of two runs the later.
        order=(-len(file.content), *map(float, re.findall(r"_run-(\d+)", file.path.name))),
    )


def _count_slices(path: Path) -> int:
    if path.name.lower().endswith(NIFTI_SUFFIXES):
        with suppress(Exception):  # the full read below raises an error that names the cause
            return math.prod(nib.load(path).shape[2:])
    return math.prod(read_scan(path).stored.data.shape[2:])


def _propose_image_role(file: LocatedFile) -> RoleProposal:
    name = parse_series_name(file.content)
    if name.role is None and name.exclusion:
        return RoleProposal.exclude(name.exclusion)
    if name.role == "t1" and (
        name.phase == "conflict" or (not name.phase and _has_agent_in_sidecar(file.path))
    ):
        return UNKNOWN_PHASE
    return RoleProposal(name.role)


def _has_agent_in_sidecar(path: Path) -> bool:
    try:
        sidecar = json.loads(path.with_name(get_image_stem(path) + ".json").read_bytes())
        return bool(sidecar.get("ContrastBolusIngredient") or sidecar.get("ContrastBolusAgent"))
    except (OSError, ValueError, AttributeError):
        return False
