"""Glioblastoma imaging research: view, contour, predict.

The names below are the Python API. Each is imported on first use, so that commands and workers start fast.
"""

from importlib import import_module
from typing import Any

_MODULES = {
    "core.errors": ("GbmError", "InputError", "StorageError", "Cancelled"),
    "core.grid": ("Grid",),
    "core.volume": ("Volume",),
    "core.mask": ("Mask",),
    "core.visit": ("Roi", "Scan", "Visit"),
    "core.sampling": ("resample", "resample_mask"),
    "analysis.segmentation.proposal": ("Line",),
    "analysis.measuring.agreement": ("compare_masks",),
    "analysis.measuring.statistics": ("statistics_inside",),
    "io.images": ("write_scan",),
    "io.patient": ("Patient",),
    "io.rois.formats": ("read_rois", "write_rois"),
    "workflows.reading": ("read_image", "read_mask"),
    "workflows.segmenting": ("segment_tumour", "segment_compartments"),
    "workflows.lesions": ("measure_lesions",),
    "workflows.measurements": ("export_measurements",),
    "workflows.exporting": ("convert_rois", "export_project_rois"),
    "workflows.importing.tree": ("import_source", "list_series"),
    "workflows.clinical": ("read_clinical", "store_clinical"),
    "workflows.worklist": ("worklist",),
    "workflows.enhancement.cohort": ("load_cohort",),
    "workflows.enhancement.model": ("EnhancementModel",),
    "workflows.enhancement.training": ("TrainingParameters", "score_weights", "train_enhancement"),
    "workflows.enhancement.prediction": ("predict_enhancement",),
    "workflows.preprocessing": ("prepare_visit",),
    "workflows.registration.policy": ("find_alignments",),
    "workflows.registration.images": ("with_alignments",),
    "workflows.registration.roi_mapping": ("map_roi",),
    "workflows.registration.visits": ("register_visits", "transform_roi", "compute_subtraction_map"),
    "workflows.registration.store": ("register_stored",),
    "workflows.maps.visit": ("compute_maps", "with_maps"),
    "workflows.tissue": ("find_brain", "find_tissue", "compute_pure_tissue_values", "check_scanners"),
    "workflows.response.adc": ("tumour_adc", "compute_functional_diffusion_map"),
    "workflows.response.change": ("measure_patient_change",),
    "workflows.response.longitudinal": ("load_course", "imaging_response"),
    "workflows.response.cohort": ("load_response_cohort",),
    "workflows.response.experiments": ("ResponseParameters",),
    "workflows.response.training": ("train_response",),
    "workflows.response.model": ("ResponseModel", "predict_response"),
    "workflows.batch.project": ("run_batch", "segment_project"),
    "workspace.figure": ("render_figure",),
    "demo.patients": ("build_demo",),
}
_MODULE_BY_NAME = {name: module for module, names in _MODULES.items() for name in names}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"gbmviewer has no attribute {name!r}")
    return getattr(import_module(f"gbmviewer.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
