"""The roles of images and masks."""

import re
from dataclasses import dataclass
from typing import Literal

from gbmviewer.core.errors import InputError

ADC_UNIT = "10⁻⁶ mm²/s"
CUSTOM_MAP_PREFIX = "map:"
UNNAMED_ROLE = CUSTOM_MAP_PREFIX + "Image"
PREDICTION_ROLE = "prediction"

ImageKind = Literal["anatomy", "raw", "diffusion", "perfusion", "spectroscopy", "quality", "custom", "result"]


@dataclass(frozen=True)
class ImageRole:
    title: str
    kind: ImageKind
    unit: str = "a.u."
    """Empty if dimensionless; "a.u." if the scale is arbitrary."""


IMAGE_ROLES = {
    "t1ce": ImageRole("T1CE", "anatomy"),
    "t1": ImageRole("T1", "anatomy"),
    "flair": ImageRole("FLAIR", "anatomy"),
    "t2": ImageRole("T2", "anatomy"),
    "dwi": ImageRole("DWI", "raw"),
    "dsc": ImageRole("DSC", "raw"),
    "dsc_short": ImageRole("DSC short echo", "raw"),
    "mrsi": ImageRole("MRSI", "raw"),
    "adc": ImageRole("ADC", "diffusion", ADC_UNIT),
    "fa": ImageRole("FA", "diffusion", ""),
    "cbv": ImageRole("CBV", "perfusion"),
    "cbv_corrected": ImageRole("Corrected CBV", "perfusion"),
    "peak_height": ImageRole("Peak height", "perfusion", "s⁻¹"),
    "peak_time": ImageRole("Time to peak", "perfusion", "s"),
    "peak_width": ImageRole("Peak width", "perfusion", "s"),
    "recirculation": ImageRole("Recirculation", "perfusion", ""),
    "recovery": ImageRole("Recovery", "perfusion", "%"),
    "cho": ImageRole("Choline", "spectroscopy"),
    "cr": ImageRole("Creatine", "spectroscopy"),
    "naa": ImageRole("NAA", "spectroscopy"),
    "lactate": ImageRole("Lactate", "spectroscopy"),
    "lipid": ImageRole("Lipid", "spectroscopy"),
    "cho_width": ImageRole("Choline width", "spectroscopy", "Hz"),
    "cr_width": ImageRole("Creatine width", "spectroscopy", "Hz"),
    "naa_width": ImageRole("NAA width", "spectroscopy", "Hz"),
    "noise": ImageRole("Spectral noise", "spectroscopy"),
    "crni": ImageRole("CrNI", "spectroscopy", "z-score"),
    "ccri": ImageRole("CCrI", "spectroscopy", "z-score"),
    "cni": ImageRole("CNI", "spectroscopy", "z-score"),
    "perfusion_quality": ImageRole("Perfusion fit quality", "quality", ""),
    "spectral_quality": ImageRole("Spectral fit quality", "quality", ""),
}

MASK_ROLES = {
    "enhancing": "Enhancing tumour",
    "necrosis": "Necrosis",
    "cavity": "Cavity",
    "edema": "Oedema",
    "nawm": "White matter",
    "brain": "Brain",
    "region": "Prediction region",
    "target": "Prediction target",
}

TISSUE_ROLES = ("enhancing", "necrosis", "cavity", "edema", "nawm")
"""A voxel has at most one of these roles. Other labels may overlap anything."""
COMPARTMENT_LABELS = {"necrosis": 1, "edema": 2, "enhancing": 3, "cavity": 4}
"""The label values of BraTS since 2023."""


def get_image_role(role: str) -> ImageRole:
    if role == PREDICTION_ROLE:
        return ImageRole("Predicted enhancement", "result", "score")
    if role.startswith(CUSTOM_MAP_PREFIX):
        return ImageRole(role.removeprefix(CUSTOM_MAP_PREFIX), "custom", "")
    return IMAGE_ROLES[role]


def parse_role(text: str) -> str:
    """Return the role that `text` names, in any letter case. Raise InputError if it names none."""
    role = text.strip().lower().replace("oedema", "edema")
    if role in IMAGE_ROLES or role in MASK_ROLES:
        return role
    if role.startswith(CUSTOM_MAP_PREFIX) and (name := text.strip()[len(CUSTOM_MAP_PREFIX) :].strip()):
        return CUSTOM_MAP_PREFIX + name
    allowed_roles = ", ".join([*IMAGE_ROLES, *MASK_ROLES])
    raise InputError(f"'{text}' is not a role. Use map:NAME for your own map, or one of: {allowed_roles}.")


def split_name_words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.lower())


def get_base_rank(role: str) -> int:
    """Return a sort key for the choice of a base image: T1CE, other anatomy, unnamed images, then maps."""
    if get_image_role(role).kind == "anatomy":
        return list(IMAGE_ROLES).index(role) - len(IMAGE_ROLES)
    if role.startswith(CUSTOM_MAP_PREFIX):
        return 0
    return [*IMAGE_ROLES, PREDICTION_ROLE].index(role)
