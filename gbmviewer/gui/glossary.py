"""Descriptions of the abbreviations for images and metrics."""

from gbmviewer.core.roles import PREDICTION_ROLE

_ROLE_DESCRIPTIONS = {
    "t1ce": "Post-contrast T1-weighted",
    "t1": "Pre-contrast T1-weighted",
    "flair": "Fluid-attenuated inversion recovery",
    "t2": "T2-weighted",
    "dwi": "Diffusion-weighted series",
    "dsc": "Dynamic susceptibility contrast (perfusion) series",
    "dsc_short": "The short echo of a dual-echo DSC series. It is used for leakage correction.",
    "mrsi": "MR spectroscopic imaging: a spectrum in each voxel",
    "adc": "Apparent diffusion coefficient: low in dense tumour, high in necrosis and oedema",
    "fa": "Fractional anisotropy of diffusion, from 0 to 1",
    "cbv": "Cerebral blood volume",
    "cbv_corrected": "Cerebral blood volume, leakage-corrected",
    "peak_height": "Peak height of the contrast bolus",
    "peak_time": "Time to peak of the contrast bolus",
    "peak_width": "Width of the contrast bolus",
    "recirculation": "Contrast remaining after the first pass",
    "recovery": "Signal recovery after the first pass",
    "naa": "N-acetylaspartate, a marker of neurons",
    "cni": "Choline-to-NAA index: standard deviations above normal brain. From 2 it is abnormal.",
    "crni": "Creatine-to-NAA index: standard deviations above normal brain",
    "ccri": "Choline-to-creatine index: standard deviations above normal brain",
    PREDICTION_ROLE: "The model's score for new enhancement. It is not a probability.",
}
AUC_DESCRIPTION = "AUC is the area under the ROC curve: 0.5 is chance, and 1 is perfect."


def get_role_description(role: str) -> str:
    """Return "" for a role whose title needs no explanation."""
    return _ROLE_DESCRIPTIONS.get(role, "")
