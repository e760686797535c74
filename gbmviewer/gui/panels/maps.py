"""The Maps panel: computing maps from raw series, the signal at the crosshair, and tissue analyses."""

from functools import partial

from PySide6.QtWidgets import QGridLayout

from gbmviewer.core.progress import Progress
from gbmviewer.core.visit import Scan, Visit
from gbmviewer.gui.banner import Banner
from gbmviewer.gui.controllers.analysis import AnalysisRunner
from gbmviewer.gui.dialogs import prompts
from gbmviewer.gui.dialogs.timing import TIMING_FIELDS, TimingDialog
from gbmviewer.gui.panels.panel import AnalysisPanel
from gbmviewer.gui.panels.tissue import TissueButtons
from gbmviewer.gui.panels.voxel import VoxelSignal
from gbmviewer.gui.preconditions import JOB_FINISHED, apply_preconditions
from gbmviewer.gui.widgets import (
    STRETCH,
    MessageLabel,
    make_checkbox,
    make_column,
    make_label,
    make_row,
    set_variant,
)
from gbmviewer.workflows.maps.visit import MAP_KINDS, SOURCE_ROLES, MapKind, compute_maps, map_status
from gbmviewer.workspace.display import prepare_for_display

_STATE_TEXTS = {"missing": "not computed", "stale": "stale", "current": "up to date", "imported": "imported"}
_DESCRIPTIONS: dict[MapKind, str] = {
    "diffusion": "ADC and FA, from diffusion-weighted images (DWI)",
    "perfusion": "CBV and bolus parameters, from a dynamic susceptibility contrast series (DSC)",
    "spectroscopy": "Metabolites and their indices, from spectroscopic imaging (MRSI)",
}
_PREFERRED_OVERLAYS = ("adc", "cbv", "cni", "cho")


class MapsPanel(AnalysisPanel):
    def __init__(self, analyses: AnalysisRunner, banner: Banner) -> None:
        super().__init__(analyses, banner)
        self.states = {kind: make_label() for kind in MAP_KINDS}
        self.compute = {
            kind: self.make_button(
                "Compute", "play-outline", _DESCRIPTIONS[kind], partial(self._compute_maps, kind)
            )
            for kind in MAP_KINDS
        }
        grid = QGridLayout()
        for row, kind in enumerate(MAP_KINDS):
            for column, widget in enumerate(
                (make_label(kind.capitalize()), self.states[kind], self.compute[kind])
            ):
                grid.addWidget(widget, row, column)
        grid.setColumnStretch(1, 1)
        self.problems = MessageLabel()
        tooltip = "Set or correct echo times and the frame interval"
        self.timing = self.make_button("Timing…", "timer-outline", tooltip, self._edit_timing)
        self.mrsi_grid = make_checkbox("MRSI grid and box", "Draw the spectroscopy voxels over the anatomy")
        self.mrsi_grid.clicked.connect(self.workspace.set_mrsi_grid_visible)
        self.signal, self.tissue = VoxelSignal(analyses, banner), TissueButtons(analyses, banner)
        self.setLayout(
            make_column(
                make_label("Maps from raw series", "heading"),
                grid,
                self.problems,
                make_row(self.mrsi_grid, STRETCH, self.timing),
                self.signal,
                make_label("Tissue", "heading"),
                self.tissue,
                STRETCH,
                margin=10,
            )
        )
        self.refresh_on(self.workspace.scans_changed, self.jobs.changed)

    def refresh(self) -> None:
        visit, problems = self.workspace.get_snapshot(), []
        for kind in MAP_KINDS:
            status, series_name = map_status(visit, kind), SOURCE_ROLES[kind].upper()
            has_source = visit.scan(SOURCE_ROLES[kind]) is not None
            unavailable_text = "unusable" if has_source else f"no {series_name}"
            self.states[kind].setText(_STATE_TEXTS.get(status.state, unavailable_text))
            set_variant(self.states[kind], "warning" if status.state == "stale" else "muted")
            can_compute = status.due or (has_source and status.state != "unavailable")
            preconditions = {
                f"a usable {series_name} series in this visit": can_compute,
                JOB_FINISHED: not self.jobs.is_running(f"maps {kind}"),
            }
            apply_preconditions(preconditions, self.compute[kind])
            if has_source and status.state == "unavailable":
                problems.append(status.reason)
        self.problems.set_messages(*problems)
        apply_preconditions({"a DSC or MRSI series": visit.scan("dsc") or visit.scan("mrsi")}, self.timing)
        apply_preconditions(
            {"an MRSI series or a metabolite map": self.workspace.spectroscopy_scan}, self.mrsi_grid
        )

    def _compute_maps(self, kind: MapKind) -> None:
        status = map_status(self.workspace.get_snapshot(), kind)
        replace_imported = bool(status.imported and not status.due)
        text = "Some of these maps were imported. Compute them too? The imported maps are kept, and renamed."
        if replace_imported and prompts.ask_choice(self, "Compute maps", text, ["Compute"]) is None:
            return

        def compute_scans(visit: Visit, progress: Progress) -> list[Scan]:
            scans = compute_maps(visit, kind, progress, replace_imported=replace_imported)
            prepare_for_display(scans)
            return scans

        self.analyses.start_analysis(f"maps {kind}", compute_scans, self._show_maps)

    def _show_maps(self, scans: list[Scan]) -> None:
        self.workspace.update_scans(scans)
        roles = [scan.role for scan in scans]
        if overlay_role := next((role for role in (*_PREFERRED_OVERLAYS, *roles) if role in roles), None):
            self.workspace.isolate_overlay(overlay_role)
        notes = dict.fromkeys(note for scan in scans for note in scan.notes)
        summary = f"{len(scans)} maps were added to Layers. [ and ] step through them."
        self.banner.show_message("\n".join([summary, *notes]))

    def _edit_timing(self) -> None:
        scans = [layer.scan for role in TIMING_FIELDS if (layer := self.workspace.get_layer(role))]
        dialog = TimingDialog(self, scans)
        if dialog.run_modal():
            self.workspace.update_scans(dialog.get_updated_scans())
