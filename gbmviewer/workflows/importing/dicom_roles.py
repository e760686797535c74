"""The role that a DICOM header proposes: its description, classified by name, and its other attributes."""

import re

from gbmviewer.core import series_names
from gbmviewer.core.series_names import SeriesName, compile_words, is_other_anatomy, parse_series_name
from gbmviewer.io.dicom.series_metadata import SeriesMetadata
from gbmviewer.workflows.importing.records import RoleProposal

_MIN_DSC_FRAME_COUNT = 20
_ROLE_BY_ACQUISITION_CONTRAST = {"FLUID_ATTENUATED": "flair", "T1": "t1", "T2": "t2"}
_EXCLUSION_BY_IMAGE_TYPE = {
    **dict.fromkeys(
        ("EADC", "EXP", "ASL", "T1 MAP", "T2 MAP", "T1_MAP", "T2_MAP"), series_names.OTHER_SEQUENCE
    ),
    **dict.fromkeys(("P", "PHASE", "PHASE MAP", "IMAGINARY", "INV1", "INV2"), series_names.INTERMEDIATE),
    **dict.fromkeys(
        ("FAT", "F", "FAT_FRACTION", "OPP_PHASE", "OUT_PHASE", "OUT_OF_PHASE", "OP"), series_names.DIXON_FAT
    ),
    **dict.fromkeys(("MASK", "SEGMENTATION", "ROI"), series_names.MASK),
    **dict.fromkeys(
        ("MPR", "REFORMATTED", "MIP", "MNIP", "PROJECTION IMAGE", "SUB", "SUBTRACTION", "SCREEN SAVE"),
        series_names.REFORMAT,
    ),
}
_WATER_REFERENCE = compile_words(r"w?ref\w*|w|water|wasser|h2o|n[ow]ws|nws|ws ?off|unsup\w*|nosup\w*|ecc")


def get_unusable_reason(metadata: SeriesMetadata, has_pixels: bool = True) -> str:
    """Return the reason that the series cannot be imported in any role, or ""."""
    if metadata.modality not in ("MR", ""):
        return f"not MR but {metadata.modality}"
    if metadata.is_spectroscopy:
        return ""
    if not has_pixels:
        return "the series has no images"
    if metadata.is_colour_or_capture:
        return "a colour picture or a screen capture"
    name = parse_series_name(metadata.description)
    # A "T1 localiser" may be a whole scan for navigation, so the user can still give it a role.
    if "LOCALIZER" in metadata.image_type or (
        name.exclusion == series_names.LOCALISER and "t1" not in name.terms
    ):
        return series_names.LOCALISER
    return ""


def is_derived(metadata: SeriesMetadata) -> bool:
    return "DERIVED" in metadata.image_type


def propose_role(metadata: SeriesMetadata, frame_count: int) -> RoleProposal:
    """Propose the role of a series with `frame_count` images at each position. Every T1 is "t1"."""
    name, image_type = parse_series_name(metadata.description), metadata.image_type
    is_elsewhere = is_other_anatomy(metadata.description, metadata.body_part)
    if metadata.is_spectroscopy:
        return RoleProposal(None if is_elsewhere or _WATER_REFERENCE.search(name.words) else "mrsi")
    exclusion = series_names.OTHER_ANATOMY if is_elsewhere else _find_exclusion(metadata, name)
    # Scanners label their parameter maps as reformats too.
    if exclusion in ("", series_names.REFORMAT) and (role := _get_map_role(metadata, name, frame_count)):
        return RoleProposal(role)
    if exclusion:
        return RoleProposal.exclude(exclusion)
    if "DIFFUSION" in image_type or "dwi" in name.terms or re.search(r"(ep|re)_b\d", metadata.sequence_name):
        return RoleProposal(None if "TENSOR" in image_type else "dwi")
    role = _get_anatomy_by_name(metadata, name)
    if 1 < frame_count <= 3 and "EP" not in metadata.sequence and role:
        ambiguity = f"each slice occurs {frame_count} times, as in a duplicated series"
        return RoleProposal(None, ambiguity, ("t1ce", "t1") if role == "t1" else (role,))
    if frame_count > 1 or "EP" in metadata.sequence or ("dsc" in name.terms and "t1" not in name.terms):
        return _propose_dynamic_role(metadata, name, frame_count)
    return RoleProposal(None if name.is_other_weighting else role or _get_anatomy_by_timing(metadata))


def flag_multiple_spectra(study: list[RoleProposal]) -> list[RoleProposal]:
    """Make several spectroscopy series ambiguous: one may be a water reference or a contralateral voxel."""
    if sum(proposal.role == "mrsi" for proposal in study) < 2:
        return study
    ambiguous = RoleProposal(
        None, "the study has several spectroscopy series, and a visit takes one", ("mrsi",)
    )
    return [ambiguous if proposal.role == "mrsi" else proposal for proposal in study]


def _find_exclusion(metadata: SeriesMetadata, name: SeriesName) -> str:
    exclusions = [name.exclusion]
    exclusions += [reason for code, reason in _EXCLUSION_BY_IMAGE_TYPE.items() if code in metadata.image_type]
    # Siemens calls its original MPRAGE "mpr" too.
    if "mpr" in name.words.split() and is_derived(metadata):
        exclusions.append(series_names.REFORMAT)
    return min(filter(None, exclusions), key=lambda reason: reason == series_names.REFORMAT, default="")


def _get_map_role(metadata: SeriesMetadata, name: SeriesName, frame_count: int) -> str | None:
    # "FA" is also a flip angle.
    if metadata.image_type & {"FA", "DIFFUSION_ANISO"} or (
        "fa" in name.terms and frame_count == 1 and not name.terms & {"t1", "t2", "flair"}
    ):
        return "fa"
    # A protocol named "DWI ADC" passes its name on to the weighted images.
    is_weighted = frame_count > 1 or "TRACEW" in metadata.image_type or "tracew" in name.words
    if "ADC" in metadata.image_type or ("adc" in name.terms and not is_weighted):
        return "adc"
    return "cbv" if "cbv" in name.terms and frame_count == 1 else None


def _propose_dynamic_role(metadata: SeriesMetadata, name: SeriesName, frame_count: int) -> RoleProposal:
    if "t1" in name.terms or 0 < metadata.echo_ms < 10:
        return RoleProposal()
    is_long, is_epi = frame_count >= _MIN_DSC_FRAME_COUNT, "EP" in metadata.sequence
    if is_long and ("dsc" in name.terms or "PERFUSION" in metadata.image_type):
        return RoleProposal("dsc")
    if is_epi and frame_count > 1 and "GR" not in metadata.sequence and metadata.echo_ms >= 55:
        return RoleProposal(None, "the series may be diffusion, but its headers do not say", ("dwi",))
    if is_epi and is_long:
        return RoleProposal(None, "the series may be perfusion or functional MRI", ("dsc",))
    return RoleProposal()


def _get_anatomy_by_name(metadata: SeriesMetadata, name: SeriesName) -> str | None:
    role_by_timing = _get_anatomy_by_timing(metadata)
    if name.anatomy == "flair":
        return None if 0 < metadata.inversion_ms < 400 else "t1" if role_by_timing == "t1" else "flair"
    if name.anatomy == "t2":
        # A short echo in a series named T2 is the proton-density half of a pair, or a gradient echo.
        return None if 0 < metadata.echo_ms < 50 else "flair" if role_by_timing == "flair" else "t2"
    return name.anatomy


def _get_anatomy_by_timing(metadata: SeriesMetadata) -> str | None:
    repetition_ms, echo_ms, inversion_ms = metadata.repetition_ms, metadata.echo_ms, metadata.inversion_ms
    if not repetition_ms or not echo_ms:
        roles = (role for code, role in _ROLE_BY_ACQUISITION_CONTRAST.items() if code in metadata.image_type)
        return next(roles, None)
    if echo_ms >= 70 and repetition_ms >= 2000:
        return "flair" if 1400 <= inversion_ms <= 3200 else None if inversion_ms else "t2"
    if echo_ms <= 30 and 400 <= inversion_ms <= 1300:
        return "t1"
    if "GR" in metadata.sequence:
        is_spoiled = metadata.is_3d and repetition_ms <= 15 and 7 <= metadata.flip_deg <= 20
        return "t1" if echo_ms <= 6 and is_spoiled else None
    return "t1" if echo_ms <= 30 and 250 <= repetition_ms <= 900 else None
