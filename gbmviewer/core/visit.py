"""One visit's images, ROIs and view, as immutable values that jobs and the autosave can hold safely."""

from __future__ import annotations

import math
import operator
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import count
from typing import Literal

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from gbmviewer.core.adc import infer_adc_scale
from gbmviewer.core.alignment import Alignment, transform_grid
from gbmviewer.core.grid import Grid
from gbmviewer.core.mask import Mask
from gbmviewer.core.provenance import (
    Mapped,
    Provenance,
    compute_input_hashes,
    compute_registered_hash,
    get_input_name,
)
from gbmviewer.core.roles import MASK_ROLES, get_image_role
from gbmviewer.core.sampling import resample_mask
from gbmviewer.core.volume import Volume

Reader = Literal["first", "second"]
RoiStatus = Literal["draft", "reviewed", "imported"]

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#e69f00", "#56b4e9", "#cc79a7", "#009e73", "#f0e442", "#0072b2", "#d55e00", "#bbbbbb")


@dataclass(frozen=True)
class Diffusion:
    """A b-value (s/mm²) and a direction for each frame. Directions follow FSL's convention."""

    bvals: tuple[float, ...]
    bvecs: tuple[tuple[float, ...], ...]

    @property
    def hash(self) -> str:
        # Projects store this hash, so the text must not follow renamed classes or fields.
        return xxhash.xxh3_64_hexdigest(f"Diffusion(bvals={self.bvals}, bvecs={self.bvecs})".encode())


@dataclass(frozen=True, eq=False)
class Scan:
    """An immutable image with a role.

    Attributes
    ----------
    role : str
        Such as "t1ce", "adc" or "map:NAME".
    stored : Volume
        The image as it was read.
    volume : Volume
        The image registered by `alignment`, and in the role's unit, such as 10⁻⁶ mm²/s for ADC.
    scale : float
        The factor from the values of `stored` to the role's unit.
    diffusion : Diffusion or None
        The b-values in s/mm² and the gradient directions of a diffusion series.
    tags : dict
        Technical DICOM tags from an allow-list.
    notes : tuple of str
        Caveats for the user. They are stored, so they never name a file.
    provenance : Provenance or None
        The inputs and parameters of a computed image.
    alignment : Alignment or None
        The registration to the visit's reference image.
    """

    role: str
    stored: Volume
    scale: float = 1.0
    diffusion: Diffusion | None = None
    tags: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    provenance: Provenance | None = None
    alignment: Alignment | None = None

    @cached_property
    def volume(self) -> Volume:
        data = self.stored.data if self.scale == 1 else self.stored.data * np.float32(self.scale)
        volume = replace(self.stored, data=data, unit=get_image_role(self.role).unit)
        return self.alignment.transform_volume(volume) if self.alignment else volume

    @cached_property
    def grid(self) -> Grid:
        """The grid of `volume`, without computing its voxels."""
        if self.alignment and self.alignment.is_usable:
            return transform_grid(self.stored.grid, self.alignment.rigid)
        return self.stored.grid

    @property
    def registered_hash(self) -> str:
        return compute_registered_hash(self.role, self.stored.hash, self.alignment)

    @property
    def title(self) -> str:
        return get_image_role(self.role).title

    @cached_property
    def measured(self) -> Mask:
        """The mask of a 3D image's finite voxels."""
        return Mask.of(self.grid, np.isfinite(self.volume.data))

    def get_threshold_mask(self, threshold: float) -> Mask:
        box = self.measured.box
        return Mask.of(self.grid, self.volume.data[box] >= np.float32(threshold), box)

    def transform_mask(self, mask: Mask) -> Mask:
        """Return `mask`, drawn on `stored`, transformed into the space of `volume`."""
        alignment = self.alignment
        if not (alignment and alignment.is_usable):
            return mask
        if not mask.grid.matches(self.stored.grid):
            return replace(mask, grid=transform_grid(mask.grid, alignment.rigid))
        if alignment.warp is None:
            return replace(mask, grid=self.grid)
        return Mask.of(self.grid, alignment.transform_volume(Volume(mask.full(), mask.grid)).data)

    def inverse_transform_mask(self, mask: Mask) -> Mask:
        """Return `mask` transformed back onto the grid of `stored`, as other programs see the image."""
        if not (self.alignment and self.alignment.is_usable):
            return mask
        grid = self.stored.grid
        voxels = np.zeros(grid.shape, bool)
        voxels.flat[self.alignment.get_source_indices(grid)[resample_mask(mask, self.grid).full()]] = True
        return Mask.of(grid, voxels)

    def with_role(self, role: str) -> Scan:
        """Return the same image with another `role`. For "adc", infer the scale to its unit."""
        return replace(self, role=role, scale=infer_adc_scale(self.stored) if role == "adc" else 1.0)


@dataclass(frozen=True)
class AutoContourRecord:
    """Marks an ROI that the network drew without a line. It stays with the ROI through edits and review."""

    model_version: str
    uncertainty: float
    """For the visit's whole result, from 0 to 1: one minus the network's predicted Dice."""


@dataclass(frozen=True)
class Roi:
    """An immutable named mask. Several can share a role, as the lesions of one tumour do.

    Parameters
    ----------
    mask : Mask
        The voxels, on the grid that they were drawn on.
    name : str
        The display name.
    role : str, optional
        Such as "enhancing" or "necrosis". Analyses find their masks by role.
    number : int
        The label value in exported files.
    colour : str
        As "#rrggbb".
    status : {"draft", "reviewed", "imported"}
        The review status.
    locked, visible, filled : bool
        Whether the window protects, shows and fills it.
    key : str
        The identifier within a patient; random by default.
    mapped : Mapped, optional
        Set for a copy of a role's mask on another image's grid.
    auto_contour : AutoContourRecord, optional
        Set if the network drew it.
    """

    mask: Mask
    name: str
    role: str | None = None
    number: int = 1
    colour: str = _COLOURS[0]
    status: RoiStatus = "draft"
    locked: bool = False
    visible: bool = True
    filled: bool = True
    key: str = field(default_factory=lambda: secrets.token_hex(6))
    mapped: Mapped | None = None
    auto_contour: AutoContourRecord | None = None

    @property
    def is_unreviewed(self) -> bool:
        return is_unreviewed(self.auto_contour, self.status)


def is_unreviewed(auto_contour: AutoContourRecord | None, status: RoiStatus) -> bool:
    """Return whether an ROI is a draft by the network, which is an input of no analysis."""
    return auto_contour is not None and status == "draft"


def get_contoured_roles(rois: Iterable[Roi]) -> set[str]:
    """Return the roles that an added ROI must not take, since all ROIs of a role count as one mask."""
    return {roi.role for roi in rois if roi.role and (roi.mask or roi.status == "reviewed")}


def create_roi(
    mask: Mask,
    others: Sequence[Roi],
    *,
    role: str | None = None,
    name: str | None = None,
    number: int | None = None,
    status: RoiStatus = "draft",
) -> Roi:
    """Return an ROI whose name, number and colour differ from those of `others`."""
    numbers, names = {roi.number for roi in others}, {roi.name for roi in others}
    if number is None or number in numbers:
        number = next(candidate for candidate in count(1) if candidate not in numbers)
    stem = name or (MASK_ROLES[role] if role else f"Label {number}")
    name = next(
        text
        for candidate in count(1)
        if (text := stem if candidate == 1 else f"{stem} {candidate}") not in names
    )
    preferred = list(MASK_ROLES).index(role) if role else 1
    palette = _COLOURS[preferred:] + _COLOURS[:preferred]
    colour = min(palette, key=[roi.colour for roi in others].count)
    return Roi(mask, name, role, number, colour, status, filled=role not in ("brain", "region", "target"))


@dataclass(frozen=True)
class Display:
    """How one layer is drawn. Values below `threshold` are transparent."""

    colormap: str
    low: float
    high: float
    opacity: float = 1.0
    threshold: float | None = None
    visible: bool = True
    smooth: bool = True
    frame: int = 0


@dataclass(frozen=True)
class View:
    cursor_mm: tuple[float, ...]
    displays: dict[str, Display]
    """By role: the base first, then the overlays from the bottom up."""


Segment = tuple[tuple[float, ...], tuple[float, ...]]
"""Two points in RAS millimetres."""


def create_segment(start_mm: ArrayLike, end_mm: ArrayLike) -> Segment:
    return tuple(np.asarray(start_mm, float).tolist()), tuple(np.asarray(end_mm, float).tolist())


@dataclass(frozen=True)
class Diameters:
    longest: Segment
    perpendicular: Segment

    @property
    def longest_mm(self) -> float:
        return math.dist(*self.longest)

    @property
    def perpendicular_mm(self) -> float:
        return math.dist(*self.perpendicular)


@dataclass(frozen=True)
class Drawings:
    """Rulers and manually adjusted diameters. Those are keyed by lesion hash, so an edit resets them."""

    rulers: tuple[Segment, ...] = ()
    diameters: dict[str, Diameters] = field(default_factory=dict)


@dataclass(frozen=True)
class Visit:
    """One reader's immutable view of a visit.

    Attributes
    ----------
    name : str
        The visit's name, such as "baseline".
    scans : tuple of Scan
        The images, at most one per role.
    rois : tuple of Roi
        The reader's ROIs.
    view : View or None
        The saved cursor position in RAS mm, and the layers' display settings.
    drawings : Drawings
        Rulers and adjusted diameters, in RAS mm.
    """

    name: str
    scans: tuple[Scan, ...] = ()
    rois: tuple[Roi, ...] = ()
    view: View | None = None
    drawings: Drawings = field(default_factory=Drawings)

    def scan(self, role: str) -> Scan | None:
        """Look up an image, without registering or recomputing it as `prepare_visit` does.

        Parameters
        ----------
        role : str
            An image role, such as "t1ce".

        Returns
        -------
        Scan or None
            None if the visit has no image with that role.
        """
        return next((scan for scan in self.scans if scan.role == role), None)

    def mask(self, role: str) -> Mask | None:
        """Return the union of the ROIs with a role.

        Parameters
        ----------
        role : str
            A mask role, such as "enhancing".

        Returns
        -------
        Mask or None
            On the grid of the first such ROI; None if there is none.
        """
        masks = [roi.mask for roi in self.rois if roi.role == role]
        return reduce(operator.or_, (resample_mask(mask, masks[0].grid) for mask in masks)) if masks else None

    def get_mapped_roi(self, role: str, image: str) -> Roi | None:
        """Return the newest copy of the mask of `role` on the grid of the image with the role `image`."""
        name = f"{role}@{image}"
        return next(
            (roi for roi in reversed(self.rois) if get_input_name(roi.role, roi.mapped) == name), None
        )

    def get_input_hashes(self) -> dict[str, str]:
        return compute_input_hashes(
            ((scan.role, scan.registered_hash, scan.scale) for scan in self.scans),
            (
                (get_input_name(roi.role, roi.mapped), roi.mask.hash)
                for roi in self.rois
                if not roi.is_unreviewed
            ),
        )
