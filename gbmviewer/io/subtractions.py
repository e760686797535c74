"""Staleness of subtraction maps, which also depend on another visit than their own."""

from dataclasses import replace

from gbmviewer.core.provenance import Provenance, compute_registered_hash, is_subtraction
from gbmviewer.io.manifest import PatientRecord, VisitRecord

# Format 1 recorded `other_visit_changed` as an input of this name.
_OLD_FLAG = "another visit, as it was"


def flag_outdated_subtractions(record: PatientRecord) -> None:
    """Set `other_visit_changed` on exactly the maps whose other image, or its transform, has changed."""
    for visit in record.visits:
        for image in visit.images:
            if (provenance := image.provenance) and is_subtraction(provenance):
                inputs = {name: digest for name, digest in provenance.inputs.items() if name != _OLD_FLAG}
                is_current = any(
                    _is_current(provenance, visit, other) for other in record.visits if other is not visit
                )
                image.provenance = replace(provenance, inputs=inputs, other_visit_changed=not is_current)


def _get_image_hashes(visit: VisitRecord) -> set[str]:
    return {compute_registered_hash(image.role, image.hash, image.alignment) for image in visit.images}


def _is_current(provenance: Provenance, visit: VisitRecord, other: VisitRecord) -> bool:
    own_hashes, other_hashes = _get_image_hashes(visit), _get_image_hashes(other)
    forward = [
        transform
        for digest in other_hashes
        for transform in other.alignments.get(digest, ())
        if transform.reference_hash in own_hashes
    ]
    backward = [
        transform
        for digest in own_hashes
        for transform in visit.alignments.get(digest, ())
        if transform.reference_hash in other_hashes
    ]
    transform_hashes = {transform.hash for transform in forward} | {
        transform.invert().hash for transform in backward
    }
    # A script may subtract through an alignment that it never stores.
    return provenance.parameters["less"] in other_hashes and (
        not transform_hashes or provenance.parameters.get("alignment") in transform_hashes
    )
