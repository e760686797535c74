"""The toolbar's patient and visit selectors."""

from pathlib import Path

from PySide6.QtWidgets import QWidget

from gbmviewer.gui.banner import Banner
from gbmviewer.gui.controllers.navigation import NavigationController
from gbmviewer.gui.widgets import make_combo, make_label, make_row, set_choices


class VisitSelector(QWidget):
    def __init__(self, navigation: NavigationController, banner: Banner) -> None:
        super().__init__()
        self._navigation, self._state = navigation, navigation.state
        self.reader = make_label("Second reader", "warning")
        self.patient, self.visit = make_combo("Patient (N and P)"), make_combo("Visit (V)")
        self.patient.setMinimumContentsLength(14)
        self.setLayout(make_row(self.reader, self.patient, self.visit))
        self.patient.activated.connect(banner.make_slot(self._open_patient))
        self.visit.activated.connect(banner.make_slot(self._open_visit))
        self._state.patients_listed.connect(self._list_patients)
        self._state.visit_changed.connect(self._show_location)
        self._show_location()

    def _list_patients(self) -> None:
        set_choices(self.patient, [(path.name, str(path)) for path in self._state.patient_directories])
        self._show_location()

    def _show_location(self) -> None:
        state, current = self._state, self._state.current
        self.reader.setVisible(state.reader == "second" and state.project is not None)
        for widget in (self.patient, self.visit):
            widget.setVisible(bool(current and current.project))
        if current and current.project:
            self.patient.setCurrentIndex(self.patient.findData(str(current.directory)))
            set_choices(self.visit, [(name, name) for name in state.list_visit_names()], current.visit.name)

    def _open_patient(self) -> None:
        self._open_location(Path(self.patient.currentData()), None)

    def _open_visit(self) -> None:
        self._open_location(self._state.require_visit().directory, self.visit.currentData())

    def _open_location(self, directory: Path, visit_name: str | None) -> None:
        self._show_location()  # the selectors name the displayed visit until the new one has loaded
        self._navigation.open_visit(directory, visit_name)
