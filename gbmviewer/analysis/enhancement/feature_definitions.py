"""Feature definitions (a map and a normalisation), and the paper's Table 1 with its weights."""

from dataclasses import dataclass

from gbmviewer.core.errors import InputError
from gbmviewer.core.roles import CUSTOM_MAP_PREFIX, IMAGE_ROLES, get_image_role, parse_role

GRID_KINDS = ("perfusion", "diffusion", "anatomy", "custom", "spectroscopy")
"""The kinds of map that can be features. The first kind that is present defines the sampling grid."""

HEIGHT_ROLES = ("cho", "cr", "naa", "lactate", "lipid")

# By the suffix of a feature's name; these are Table 1's footnotes 1 to 4.
NORMALISATIONS = {
    "noise": "÷ spectral noise",
    "ratio": "÷ white-matter mean",
    "z": "z-score against white matter",
    "tissue": "0 in white and 1 in grey matter",
}
ROBUST_Z_UNIT = "robust z-score against normal brain"

TABLE_1 = {
    "cni": (1, 3, 7, 15),
    "crni": (0, 0, 0, 0),
    "ccri": (0, 3, 7, 14),
    "cho_noise": (0, 0, 0, 6),
    "cr_noise": (1, 3, 7, 15),
    "naa_noise": (0, 0, 2, 2),
    "cho_ratio": (0, 0, 6, 0),
    "cr_ratio": (0, 0, 4, 0),
    "naa_ratio": (0, 0, 7, 0),
    "lactate_noise": (1, 3, 7, 13),
    "lipid_ratio": (1, 3, 6, 12),
    "cho_z": (1, 3, 0, 10),
    "cr_z": (0, 2, 0, 0),
    "naa_z": (1, 3, 3, 15),
    "fa": (0, 0, 0, 13),
    "adc_ratio": (0, 0, 0, 13),
    "adc_z": (0, 0, 0, 0),
    "cbv_ratio": (0, 0, 0, 11),
    "cbv_tissue": (0, 0, 5, 0),
    "peak_height_ratio": (0, 0, 0, 4),
    "peak_height_tissue": (0, 0, 0, 0),
    "recirculation_z": (0, 0, 0, 7),
    "recirculation_ratio": (0, 0, 0, 0),
    "peak_width_z": (0, 0, 6, 11),
    "peak_width_ratio": (1, 3, 0, 10),
    "peak_time_z": (0, 0, 0, 5),
    "peak_time_ratio": (0, 0, 0, 6),
    "recovery_z": (0, 0, 0, 0),
    "recovery_ratio": (0, 3, 7, 13),
    "cho_width": (0, 0, 0, 0),
    "cr_width": (0, 0, 2, 0),
    "naa_width": (0, 0, 0, 0),
    "cho_width_z": (0, 0, 2, 4),
    "cr_width_z": (0, 0, 0, 0),
    "naa_width_z": (0, 0, 2, 9),
    "cho_width_ratio": (0, 0, 0, 6),
    "cr_width_ratio": (0, 0, 0, 0),
    "naa_width_ratio": (0, 3, 6, 13),
}
"""The paper's features, with the weights that it found at 1, 2, 3 and 4 bits."""


@dataclass(frozen=True)
class Feature:
    role: str
    normalisation: str = ""
    """If empty, a map in arbitrary units becomes a robust z-score, and any other is unchanged."""

    @property
    def name(self) -> str:
        return f"{self.role}_{self.normalisation}" if self.normalisation else self.role

    @property
    def unit(self) -> str:
        map_unit = get_image_role(self.role).unit
        return NORMALISATIONS.get(self.normalisation) or (ROBUST_Z_UNIT if map_unit == "a.u." else map_unit)

    @property
    def maps(self) -> tuple[str, ...]:
        return (self.role, "noise") if self.normalisation == "noise" else (self.role,)

    @property
    def needs_white_matter(self) -> bool:
        return self.normalisation in ("ratio", "z")


def can_be_feature(role: str) -> bool:
    return (role in IMAGE_ROLES or role.startswith(CUSTOM_MAP_PREFIX)) and get_image_role(
        role
    ).kind in GRID_KINDS


def parse_feature(name: str) -> Feature:
    """Parse a case-insensitive feature name such as adc, cho_noise or map:NAME."""
    text = name.strip().lower()
    role, _, suffix = text.rpartition("_")
    if text.startswith(CUSTOM_MAP_PREFIX) or can_be_feature(text):
        return Feature(parse_role(name))
    if can_be_feature(role) and suffix in NORMALISATIONS and (suffix != "noise" or role in HEIGHT_ROLES):
        return Feature(role, suffix)
    raise InputError(
        f"{name} cannot be a feature. Choose a map such as adc, flair or map:NAME, or one with a suffix: "
        f"{', '.join(f'cho_{suffix}' for suffix in NORMALISATIONS)}."
    )


def parse_column_feature(heading: str) -> Feature:
    """Parse a table heading. One that names no known feature becomes the map map:HEADING."""
    try:
        return parse_feature(heading)
    except InputError:
        return Feature(CUSTOM_MAP_PREFIX + heading)


def get_preset_weights(bits: int) -> dict[str, float]:
    """Return the paper's non-zero weights at the bit depth `bits`, by feature name."""
    return {name: float(weights[bits - 1]) for name, weights in TABLE_1.items() if weights[bits - 1]}
