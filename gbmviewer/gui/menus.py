"""The actions of each menu."""

from collections.abc import Callable
from functools import partial

from PySide6.QtGui import QActionGroup
from PySide6.QtWidgets import QMenu, QMenuBar

from gbmviewer.gui.actions import ActionRegistry
from gbmviewer.gui.banner import Banner
from gbmviewer.gui.dialogs import help
from gbmviewer.gui.pages import PageStack
from gbmviewer.gui.panels.sidebar import Sidebar
from gbmviewer.gui.preconditions import Preconditions
from gbmviewer.gui.session import Session
from gbmviewer.gui.settings import list_recent_visits
from gbmviewer.gui.theme import get_icon
from gbmviewer.gui.views.layout import LAYOUTS, PaneGrid
from gbmviewer.gui.welcome import format_location
from gbmviewer.workflows.opening import list_standalone_patients
from gbmviewer.workspace.tools.brush import BrushTool

_TOOL_ICONS = (
    "crosshairs",
    "vector-line",
    "brush",
    "eraser",
    "vector-polygon",
    "content-cut",
    "dots-hexagon",
    "ruler",
    "contrast-box",
)


class Menus(ActionRegistry):
    def __init__(
        self,
        menu_bar: QMenuBar,
        session: Session,
        pages: PageStack,
        views: PaneGrid,
        sidebar: Sidebar,
        banner: Banner,
    ) -> None:
        super().__init__(banner)
        self._window, self._session, self._state, self._pages = (
            menu_bar.window(),
            session,
            session.state,
            pages,
        )
        self._add_file_actions(menu_bar.addMenu("&File"), views)
        self._add_edit_actions(menu_bar.addMenu("&Edit"))
        self._add_view_actions(menu_bar.addMenu("&View"), views, sidebar)
        self._add_project_actions(menu_bar.addMenu("&Project"))
        self._add_help_actions(menu_bar.addMenu("&Help"), menu_bar)
        workspace, tools = session.workspace, session.tools
        for signal in (
            workspace.editor.committed,
            workspace.display_changed,
            workspace.scans_changed,
            tools.tool_selected,
            tools.line.changed,
            tools.review.changed,
        ):
            signal.connect(self.refresh)
        for qt_signal in (
            self._state.visit_changed,
            self._state.project_changed,
            session.comparison.changed,
            views.layout_changed,
            pages.currentChanged,
        ):
            qt_signal.connect(self.refresh)
        self.refresh()

    def _check_viewer(self) -> Preconditions:
        return {
            "an open visit": self._state.current,
            "the images on screen": not self._pages.is_worklist_visible,
        }

    def _check_project(self) -> Preconditions:
        return {"a project: import patients, or save this visit into one": self._state.project}

    def _check_project_viewer(self) -> Preconditions:
        return {**self._check_project(), **self._check_viewer()}

    def _extend_viewer_check(
        self, description: str, is_met: Callable[[], object]
    ) -> Callable[[], Preconditions]:
        return lambda: {**self._check_viewer(), description: is_met()}

    def _add_file_actions(self, menu: QMenu, views: PaneGrid) -> None:
        state, opener, exporter = self._state, self._session.opener, self._session.exporter
        add, check_viewer = partial(self.add_action, menu), self._check_viewer
        editor = self._session.workspace.editor
        check_label = self._extend_viewer_check(
            "a label: draw one with the line or the brush", lambda: editor.rois
        )
        check_standalone = self._extend_viewer_check(
            "standalone files: this visit is in a project", lambda: not state.project
        )
        add(
            "Open images…",
            "file-image-outline",
            "Images and ROIs, with no project",
            opener.choose_files,
            "Ctrl+O",
        )
        add(
            "Open folder…",
            "folder-open-outline",
            "A project, a patient or DICOM",
            opener.choose_directory,
            "Ctrl+Shift+O",
        )
        self._recent_menu = menu.addMenu(get_icon("history"), "Open recent")
        self._recent_menu.aboutToShow.connect(self._update_recent_menu)
        add("Open the demo", "flask-outline", "Eight synthetic patients", opener.open_demo)
        add(
            "Add to this visit…",
            "layers-plus",
            "Images or ROIs",
            opener.choose_additions,
            "Ctrl+Shift+A",
            check_viewer,
        )
        add(
            "Import…",
            "database-import-outline",
            "Patients into a project, pseudonymised",
            opener.import_tree,
            "Ctrl+I",
        )
        menu.addSeparator()
        add("Save", "content-save-outline", "Changes also autosave", self._save_visit, "Ctrl+S", check_viewer)
        add(
            "Save into a project…",
            "folder-plus-outline",
            "Make these files a patient's visit",
            opener.copy_to_project,
            get_preconditions=check_standalone,
        )
        menu.addSeparator()
        formats = "as NIfTI, 3D Slicer, DICOM SEG, RTSTRUCT or STL"
        export_one, export_all = (partial(exporter.export_rois, only_selected=flag) for flag in (True, False))
        export_view = partial(exporter.export_view, views)
        add(
            "Export ROI…",
            "export-variant",
            f"The selected label, {formats}",
            export_one,
            "Ctrl+E",
            check_label,
        )
        add("Export all ROIs…", "export", f"All labels, {formats}", export_all, "Ctrl+Shift+E", check_label)
        add(
            "Export layer…",
            "layers-outline",
            "The selected image, as NIfTI",
            exporter.export_layer,
            "",
            check_viewer,
        )
        add("Export view…", "camera-outline", "The panes, as PNG", export_view, "Ctrl+P", check_viewer)
        menu.addSeparator()
        add(
            "Close",
            "close",
            "Save, and return to the start page",
            self._session.navigation.close_project,
            "Ctrl+W",
            lambda: {"an open visit or project": state.current or state.project},
        )
        add("Quit", "exit-to-app", "The next start reopens this visit", self._window.close, "Ctrl+Q")

    def _add_edit_actions(self, menu: QMenu) -> None:
        tools, workspace = self._session.tools, self._session.workspace
        editor, review, line = workspace.editor, tools.review, tools.line
        add, extend_check = partial(self.add_action, menu), self._extend_viewer_check
        check_undo = extend_check("a change to undo", lambda: editor.can_undo or line.has_preview)
        check_redo = extend_check("a change that was undone", lambda: editor.can_redo)
        check_t1ce = extend_check(
            "a T1CE: set the image's role in the Layers panel", lambda: workspace.get_layer("t1ce")
        )
        check_brush = extend_check(
            "the brush (3) or the eraser (4)", lambda: isinstance(tools.current, BrushTool)
        )

        def check_lesion() -> Preconditions:
            return {
                **self._check_viewer(),
                "the preview to be accepted or cancelled": not line.has_preview,
                "a selected lesion of an auto-contour": review.current,
            }

        add("Undo", "undo", "Revert the last change to a label", tools.undo, "Ctrl+Z", check_undo)
        add(
            "Redo",
            "redo",
            "Reapply the change that was undone",
            editor.redo,
            "Ctrl+Shift+Z Ctrl+Y",
            check_redo,
        )
        menu.addSeparator()
        description = "Draft enhancing tumour, necrosis and cavity, and with FLAIR oedema"
        add(
            "Auto-contour",
            "auto-fix",
            description,
            self._session.auto_contour.start_auto_contour,
            "T",
            check_t1ce,
        )
        add("Accept lesion", "check", "Keep it, and go to the next", review.accept_current, "Y", check_lesion)
        add("Reject lesion", "close", "Erase it from the drafts", review.reject_current, "Del", check_lesion)
        menu.addSeparator()
        group = QActionGroup(menu)
        for number, (tool, icon_name) in enumerate(zip(tools.all, _TOOL_ICONS, strict=True), start=1):
            select_tool = partial(tools.select_tool, tool)
            is_current = partial(lambda tool: tools.current is tool, tool)
            group.addAction(
                add(
                    tool.title, icon_name, tool.hint, select_tool, str(number), self._check_viewer, is_current
                )
            )
        menu.addSeparator()
        add("Larger brush", "plus", "Or Shift+wheel", partial(tools.brush.resize, 1), "+ =", check_brush)
        add("Smaller brush", "minus", "Or Shift+wheel", partial(tools.brush.resize, -1), "-", check_brush)

    def _add_view_actions(self, menu: QMenu, views: PaneGrid, sidebar: Sidebar) -> None:
        workspace, comparison = self._session.workspace, self._session.comparison
        add = partial(self.add_action, menu, get_preconditions=self._check_viewer)
        for layout, (title, icon_name, description, shortcut) in LAYOUTS.items():
            is_current = partial(lambda layout: views.current_layout == layout, layout)
            add(
                title,
                icon_name,
                description,
                partial(views.set_layout, layout),
                shortcut,
                is_checked=is_current,
            )
        add(
            "Compare visits",
            "calendar-multiple",
            "The previous visit, or else the next, registered and with a linked cursor",
            comparison.toggle_comparison,
            "C",
            get_preconditions=self._check_project_viewer,
            is_checked=lambda: comparison.other,
        )
        menu.addSeparator()
        add("Fit to the panes", "fit-to-screen-outline", "Reset zoom and pan", views.fit_view, "R")
        add("Automatic window", "brightness-auto", "Reset the width and level", workspace.reset_window, "A")
        description, cycle_overlay = "Show it as the only overlay", workspace.cycle_overlay
        add("Next image", "arrange-bring-forward", description, partial(cycle_overlay, 1), "]")
        add("Previous image", "arrange-send-backward", description, partial(cycle_overlay, -1), "[")
        add(
            "Hide labels",
            "eye-off-outline",
            "See the image beneath them",
            lambda: workspace.set_rois_hidden(not workspace.rois_hidden),
            "S",
            is_checked=lambda: workspace.rois_hidden,
        )
        add(
            "Hide crosshair",
            "crosshairs-off",
            "For screenshots",
            lambda: workspace.set_crosshair_hidden(not workspace.crosshair_hidden),
            "X",
            is_checked=lambda: workspace.crosshair_hidden,
        )
        menu.addSeparator()
        for title, spec in sidebar.panel_specs.items():
            show_panel = partial(sidebar.show_panel, title)
            add(f"{title} panel", spec.icon_name, spec.description, show_panel, sidebar.get_shortcut(title))

    def _add_project_actions(self, menu: QMenu) -> None:
        navigation, batch, exporter = self._session.navigation, self._session.batch, self._session.exporter
        add = partial(self.add_action, menu, get_preconditions=self._check_project)
        add_viewer_action = partial(self.add_action, menu, get_preconditions=self._check_project_viewer)
        add(
            "Worklist",
            "table-large",
            "All patients and visits",
            self._toggle_worklist,
            "Ctrl+L",
            is_checked=lambda: self._pages.is_worklist_visible,
        )
        description, step_patient = "In worklist order", navigation.step_patient
        add_viewer_action("Next patient", "chevron-right", description, partial(step_patient, 1), "N")
        add_viewer_action("Previous patient", "chevron-left", description, partial(step_patient, -1), "P")
        add_viewer_action(
            "Next visit", "calendar-arrow-right", "Of this patient", navigation.cycle_visit, "V"
        )
        add_viewer_action(
            "Mark reviewed and continue",
            "check-all",
            "Finish this visit, and open the next visit or patient",
            self._session.review.mark_reviewed_and_advance,
            "Ctrl+Return Ctrl+Enter",
        )
        menu.addSeparator()
        description = "Maps, registrations and results that are absent or stale, for every patient"
        add("Compute what is missing", "play-box-multiple-outline", description, batch.compute_missing)
        description = "Draft contours for each visit that has a T1CE and no contour"
        add("Auto-contour all visits", "auto-fix", description, batch.auto_contour_project)
        add("Join a clinical table…", "table-plus", "Outcomes, from CSV or Excel", batch.join_clinical_table)
        description = "Volumes, diameters and values of every visit"
        add("Export measurements…", "table-arrow-right", description, exporter.export_measurements)
        add("Export ROIs…", "export", "One file for each contoured visit", exporter.export_project_rois)
        add("Check ADC by scanner", "scale-balance", "Compare white-matter ADC", batch.check_scanners)

    def _add_help_actions(self, menu: QMenu, menu_bar: QMenuBar) -> None:
        window, add = self._window, partial(self.add_action, menu)
        add("Manual", "book-open-variant", "With a tutorial", partial(help.show_manual, window), "Shift+F1")
        add(
            "Keys and gestures",
            "keyboard-outline",
            "All shortcuts",
            partial(help.show_shortcuts, menu_bar),
            "F1",
        )
        add("About", "information-outline", "The version and the licences", partial(help.show_about, window))

    def _update_recent_menu(self) -> None:
        """List recent projects, and then all stored standalone files."""
        self._recent_menu.clear()
        locations = dict(list_recent_visits())
        for directory in list_standalone_patients():
            locations.setdefault(directory, None)
        for location in locations.items():
            open_visit = self._banner.make_slot(partial(self._session.navigation.open_visit, *location))
            self._recent_menu.addAction(format_location(location), open_visit)
        if not locations:
            self._recent_menu.addAction("No recent visits").setEnabled(False)

    def _save_visit(self) -> None:
        self._session.saver.flush()
        self._banner.show_message("Saved. Every change is also saved automatically.")

    def _toggle_worklist(self) -> None:
        if not self._pages.is_worklist_visible:
            self._session.tools.require_no_preview()
            self._session.saver.try_flush()
        self._pages.update_page(self._state, prefer_worklist=not self._pages.is_worklist_visible)
