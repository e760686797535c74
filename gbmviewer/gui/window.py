"""The main window, which assembles the widgets and connects them to the controllers."""

from functools import cached_property, partial
from pathlib import Path

from PySide6.QtCore import QByteArray, QEvent, Qt, QTimer
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QKeyEvent, QKeySequence
from PySide6.QtWidgets import QAbstractSpinBox, QLineEdit, QMainWindow, QSplitter, QWidget

from gbmviewer.gui.banner import Banner
from gbmviewer.gui.menus import Menus
from gbmviewer.gui.navigator import VisitSelector
from gbmviewer.gui.pages import PageStack
from gbmviewer.gui.panels.contour import ContourPanel
from gbmviewer.gui.panels.layers import LayersPanel
from gbmviewer.gui.panels.maps import MapsPanel
from gbmviewer.gui.panels.measure import MeasurePanel
from gbmviewer.gui.panels.predict.panel import PredictPanel
from gbmviewer.gui.panels.registration import RegistrationPanel
from gbmviewer.gui.panels.response.panel import ResponsePanel
from gbmviewer.gui.panels.sidebar import PANEL_WIDTH, PanelSpec, Sidebar
from gbmviewer.gui.preconditions import DisabledClickFilter
from gbmviewer.gui.session import Session
from gbmviewer.gui.settings import open_window_settings
from gbmviewer.gui.status import StatusBar
from gbmviewer.gui.tool_options import ToolOptions
from gbmviewer.gui.toolbar import Toolbar
from gbmviewer.gui.views.layout import PaneGrid
from gbmviewer.gui.welcome import WelcomePage
from gbmviewer.gui.widgets import make_column, make_container, make_row, resize_within_screen
from gbmviewer.gui.worklist import Worklist

_RENAMED_PANELS = {"Align": "Registration"}
"""Panel titles in the settings of earlier versions."""


class MainWindow(QMainWindow):
    def __init__(self) -> None:
        super().__init__()
        self.setAcceptDrops(True)
        self.pages = PageStack()
        self.setCentralWidget(central_widget := make_container(make_column(self.pages)))
        self.banner = banner = Banner(central_widget)
        self._click_filter = DisabledClickFilter(self, banner.show_message)
        self.session = session = Session(banner)
        self.opener, tools, navigation = session.opener, session.tools, session.navigation
        self.views, self.options = PaneGrid(tools, banner), ToolOptions(tools, banner)
        self.status = StatusBar(session.workspace, session.saver, session.jobs)
        self.setStatusBar(self.status)
        self.sidebar = self._build_sidebar()
        self.menus = Menus(self.menuBar(), session, self.pages, self.views, self.sidebar, banner)
        actions = self.menus.by_title
        self.welcome = WelcomePage(navigation, banner, actions)
        self.worklist = Worklist(navigation, session.jobs, banner, actions)
        self.toolbar = Toolbar(VisitSelector(navigation, banner), tools, actions)
        self.addToolBar(self.toolbar)
        self.pages.add_pages(self.welcome, self._build_viewer(), self.worklist)

        self.views.hovered.connect(self.status.set_pointer)
        session.batch.batch_finished.connect(self.worklist.reload)
        session.state.visit_changed.connect(self._show_visit)
        session.state.project_changed.connect(lambda: self._update_page(self.pages.is_worklist_visible))
        tools.tool_selected.connect(self._show_tool_panel)
        tools.line.changed.connect(self._show_preview_panel)
        tools.review.contoured.connect(lambda message: self.sidebar.show_panel("Contour"))
        self._previous_tool = tools.current
        self._restore_settings()
        self._show_visit()

    def _build_sidebar(self) -> Sidebar:
        session = self.session
        self.layers = LayersPanel(session.workspace, self.banner, session.opener.choose_additions)
        self.contour = ContourPanel(
            session.tools,
            self.banner,
            on_export=partial(session.exporter.export_rois, only_selected=True),
            on_review=session.review.mark_reviewed,
            on_map_to_adc=session.registration.map_contour,
        )
        return Sidebar(
            {
                "Layers": PanelSpec(lambda: self.layers, "layers-outline", "Images and display settings"),
                "Registration": PanelSpec(
                    lambda: self.registration, "vector-combine", "Of images and visits"
                ),
                "Contour": PanelSpec(lambda: self.contour, "draw", "Labels and their corrections"),
                "Maps": PanelSpec(lambda: self.maps, "chart-bell-curve", "Maps, spectra and curves"),
                "Measure": PanelSpec(lambda: self.measure, "ruler", "Volumes, diameters and statistics"),
                "Predict": PanelSpec(lambda: self.predict, "target", "Prediction of new enhancement"),
                "Response": PanelSpec(lambda: self.response, "chart-line", "ADC, criteria and classifier"),
            }
        )

    def _build_viewer(self) -> QWidget:
        image_layout = make_column(self.options, self.views)
        image_layout.setSpacing(0)
        splitter = self._splitter = QSplitter(childrenCollapsible=False)
        splitter.addWidget(make_container(image_layout))
        splitter.addWidget(self.sidebar)
        splitter.setStretchFactor(0, 1)
        splitter.setSizes([1000, max(PANEL_WIDTH, self.screen().availableSize().width() // 5)])
        layout = make_row(splitter, self.sidebar.button_bar)
        layout.setSpacing(0)
        layout.setStretch(0, 1)
        return make_container(layout)

    # The sidebar builds these panels lazily, after start-up.
    @cached_property
    def registration(self) -> RegistrationPanel:
        session = self.session
        return RegistrationPanel(session.analyses, self.banner, session.comparison, session.registration)

    @cached_property
    def maps(self) -> MapsPanel:
        return MapsPanel(self.session.analyses, self.banner)

    @cached_property
    def measure(self) -> MeasurePanel:
        return MeasurePanel(self.session.analyses, self.banner, self.session.tools.ruler)

    @cached_property
    def predict(self) -> PredictPanel:
        return PredictPanel(self.session.analyses, self.banner, self.session.saver)

    @cached_property
    def response(self) -> ResponsePanel:
        return ResponsePanel(self.session.analyses, self.banner, self.session.saver)

    def resume(self) -> None:
        self.session.navigation.resume_last_visit()

    def _restore_settings(self) -> None:
        settings = open_window_settings()
        resize_within_screen(self, 1500, 940)
        if isinstance(geometry := settings.value("geometry"), QByteArray):
            self.restoreGeometry(geometry)
        else:
            self.setWindowState(Qt.WindowState.WindowMaximized)
        if (layout := settings.value("layout")) in ("grid", "gallery"):
            self.views.set_layout(layout)
        if isinstance(splitter_state := settings.value("split"), QByteArray):
            self._splitter.restoreState(splitter_state)
        title = str(settings.value("panel", "Layers"))
        self.sidebar.show_panel(_RENAMED_PANELS.get(title, title))

    def _show_visit(self) -> None:
        current = self.session.state.current
        self._update_page(current is None and self.pages.is_worklist_visible)
        if current is None:
            self.setWindowTitle("gbmviewer")
            return
        name = f"{current.directory.name}, {current.visit.name}" if current.project else "Standalone files"
        self.setWindowTitle(f"{name}{' (synthetic)' if current.synthetic else ''} – gbmviewer")
        self._focus_active_pane()

    def _update_page(self, prefer_worklist: bool) -> None:
        state = self.session.state
        self.pages.update_page(state, prefer_worklist)
        self.toolbar.setVisible(bool(state.current or state.project))

    def _focus_active_pane(self) -> None:
        self.views.panes[self.session.workspace.orientation].setFocus()

    def _show_tool_panel(self) -> None:
        tools = self.session.tools
        tool = tools.current
        if tool is not self._previous_tool and (tool.edits_rois or tool in (tools.line, tools.ruler)):
            self.sidebar.show_panel("Measure" if tool is tools.ruler else "Contour")
        self._previous_tool = tool

    def _show_preview_panel(self) -> None:
        if self.session.tools.line.is_busy:
            self.sidebar.show_panel("Contour")

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if reason := self.menus.get_shortcut_disabled_reason(QKeySequence(event.keyCombination())):
            self.banner.show_message(reason)
        is_enter = event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter)
        if not self.pages.is_viewer_visible or not (is_enter or event.key() == Qt.Key.Key_Escape):
            return
        if isinstance(self.focusWidget(), QLineEdit | QAbstractSpinBox):
            self._focus_active_pane()
            return
        self.banner.hide()
        with self.banner.catch_errors():
            if is_enter:
                self.session.tools.accept()
            else:
                self.session.workspace.comparison.set_fusion(None)
                self.session.tools.cancel()

    def showEvent(self, event: QEvent) -> None:
        self.windowHandle().installEventFilter(self._click_filter)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        paths = [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
        event.acceptProposedAction()
        # Deferred, since the file manager is blocked until this handler returns.
        QTimer.singleShot(0, self, self.banner.make_slot(partial(self.opener.drop, paths)))

    def closeEvent(self, event: QCloseEvent) -> None:
        if not self.session.saver.confirm_close():
            event.ignore()
            return
        settings = open_window_settings()
        settings.setValue("geometry", self.saveGeometry())
        settings.setValue("layout", self.views.current_layout)
        settings.setValue("split", self._splitter.saveState())
        settings.setValue("panel", self.sidebar.current_title)
        settings.sync()
        self.hide()
        self.views.pane3d.stop()
        self.session.close()
