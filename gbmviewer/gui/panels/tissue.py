"""Buttons for brain extraction and tissue analyses. Their jobs import the workflow, which is slow to load."""

from collections.abc import Callable
from functools import partial

from PySide6.QtWidgets import QWidget

from gbmviewer.core.progress import Progress
from gbmviewer.core.visit import Roi, Scan, Visit
from gbmviewer.gui.banner import Banner
from gbmviewer.gui.controllers.analysis import AnalysisRunner
from gbmviewer.gui.widgets import make_button, make_button_grid, make_column
from gbmviewer.workspace.display import format_number, format_title_with_unit, prepare_for_display

_CHANNEL = "tissue"
_ANATOMICAL_ROLES = ("t1ce", "t1", "flair", "t2")


def _compute_brain_roi(visit: Visit, progress: Progress) -> Roi:
    from gbmviewer.workflows import tissue

    return tissue.find_brain(visit, progress)


def _compute_white_matter_roi(visit: Visit, progress: Progress) -> Roi:
    from gbmviewer.workflows import tissue

    return tissue.create_white_matter_roi(visit, tissue.find_tissue(visit, progress))


def _compute_fraction_maps(visit: Visit, progress: Progress) -> list[Scan]:
    from gbmviewer.workflows import tissue

    scans = tissue.compute_fraction_maps(visit, progress)
    prepare_for_display(scans)
    return scans


class TissueButtons(QWidget):
    def __init__(self, analyses: AnalysisRunner, banner: Banner) -> None:
        super().__init__()
        self._analyses, self._workspace, self._banner = analyses, analyses.workspace, banner
        start_analysis = partial(analyses.start_analysis, _CHANNEL)
        actions: dict[str, tuple[str, str, Callable[[], None]]] = {
            "Brain mask": (
                "brain",
                "Brain extraction, as an editable label. The image may be skull-stripped.",
                lambda: start_analysis(_compute_brain_roi, self._put_roi),
            ),
            "White matter": (
                "texture-box",
                "Normal-appearing white matter away from the lesion, as an editable label",
                lambda: start_analysis(_compute_white_matter_roi, self._put_roi, _ANATOMICAL_ROLES),
            ),
            "Tissue fractions": (
                "chart-pie",
                "The fractions of white matter, grey matter and CSF in each voxel",
                lambda: start_analysis(_compute_fraction_maps, self._show_fraction_maps, _ANATOMICAL_ROLES),
            ),
            "Partial-volume-corrected values": (
                "eyedropper",
                "The selected layer's values in pure white and grey matter",
                self._measure_corrected_values,
            ),
        }
        self.buttons = {
            title: make_button(title, icon_name, tooltip, banner.make_slot(handler))
            for title, (icon_name, tooltip, handler) in actions.items()
        }
        buttons = list(self.buttons.values())
        self.setLayout(make_column(make_button_grid(*buttons[:2]), *buttons[2:]))

    def _put_roi(self, roi: Roi) -> None:
        editor = self._workspace.editor
        if existing := next((other for other in editor.rois if other.role == roi.role), None):
            editor.set_mask(existing.key, roi.mask)
            self._banner.show_message(f"{existing.name} was recomputed. Undo restores the previous one.")
        else:
            editor.insert_roi(roi)
            self._banner.show_message(f"{roi.name} is a draft label. Correct it, and mark it reviewed.")

    def _show_fraction_maps(self, scans: list[Scan]) -> None:
        self._workspace.update_scans(scans)
        self._workspace.isolate_overlay(scans[0].role)

    def _measure_corrected_values(self) -> None:
        scan = self._workspace.selected_layer.scan

        def measure_values(visit: Visit, progress: Progress) -> str:
            from gbmviewer.workflows import tissue

            values = tissue.compute_pure_tissue_values(visit, scan.role, tissue.find_tissue(visit, progress))
            return (
                f"{format_title_with_unit(scan)}, partial-volume-corrected: "
                f"white matter {format_number(values.white)}, grey matter {format_number(values.grey)}."
            )

        roles = (*_ANATOMICAL_ROLES, scan.role)
        self._analyses.start_analysis(_CHANNEL, measure_values, self._banner.show_message, roles)
