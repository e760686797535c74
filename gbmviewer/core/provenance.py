"""What a result was computed from, and the rule for when it is stale."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from gbmviewer.core.alignment import Alignment
from gbmviewer.core.roles import get_image_role


@dataclass(frozen=True)
class Provenance:
    """How a computed image was made. `inputs` holds, by role, the hashes of its inputs in the same visit."""

    inputs: dict[str, str]
    parameters: Mapping[str, str | int | float | bool]
    versions: dict[str, str]
    other_visit_changed: bool = False
    """Whether its input from another visit, or the transform to it, changed. Set when a patient is opened."""


@dataclass(frozen=True)
class Mapped:
    """Marks an ROI as the copy of a role's mask on one image's voxels. Such an ROI has no role of its own."""

    role: str
    image: str
    inputs: dict[str, str]
    """The hashes of the source mask and the image when the copy was made."""


def compute_input_hashes(
    images: Iterable[tuple[str, str, float]], rois: Iterable[tuple[str | None, str]]
) -> dict[str, str]:
    """Return the hashes by role of `images`, given as (role, hash, scale), and `rois`, as (role, hash)."""
    hashes = {role: f"{digest}*{scale:g}" for role, digest, scale in images}
    for role, digest in sorted((role, digest) for role, digest in rois if role):
        hashes[role] = hashes.get(role, "") + digest
    return hashes


def compute_registered_hash(role: str, digest: str, alignment: Alignment | None) -> str:
    """Return `digest` with `alignment`'s hash. A raw series omits it, since its maps share its grid."""
    return digest + alignment.hash if alignment and get_image_role(role).kind != "raw" else digest


def get_input_name(role: str | None, mapped: Mapped | None) -> str | None:
    """Return an ROI's key in the input hashes: its role, or a name such as "enhancing@adc"."""
    return role or (f"{mapped.role}@{mapped.image}" if mapped else None)


def is_subtraction(provenance: Provenance | None) -> bool:
    """Return whether a map is this visit's image minus another visit's."""
    return provenance is not None and "less" in provenance.parameters


def is_stale(provenance: Provenance | Mapped | None, hashes: Mapping[str, str]) -> bool:
    """Return whether an input differs from the visit's current `hashes`, or changed at another visit."""
    if provenance is None:
        return False
    if isinstance(provenance, Provenance) and provenance.other_visit_changed:
        return True
    return any(hashes.get(role, "") != digest for role, digest in provenance.inputs.items())
