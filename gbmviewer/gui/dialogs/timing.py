"""The dialog that sets timing parameters which a raw series' header lacks or misstates."""

from collections.abc import Callable, Sequence

from PySide6.QtWidgets import QDoubleSpinBox, QFormLayout, QWidget

from gbmviewer.core.errors import InputError
from gbmviewer.core.visit import Scan
from gbmviewer.gui.dialogs.prompts import ModalDialog
from gbmviewer.gui.widgets import make_column
from gbmviewer.workflows.maps import timing

TIMING_FIELDS: dict[str, dict[str, tuple[str, str, Callable[[Scan], float | None]]]] = {
    "dsc": {
        "echo_ms": ("DSC echo time", " ms", timing.get_dsc_echo_ms),
        "frame_seconds": ("DSC frame interval", " s", timing.get_dsc_frame_seconds),
    },
    "dsc_short": {"echo_ms": ("Short DSC echo time", " ms", timing.get_dsc_echo_ms)},
    "mrsi": {"echo_ms": ("MRSI echo time", " ms", timing.get_spectral_echo_ms)},
}


class TimingDialog(ModalDialog):
    def __init__(self, parent: QWidget, scans: Sequence[Scan]) -> None:
        super().__init__(parent, "Timing")
        self.fields: dict[Scan, dict[str, tuple[QDoubleSpinBox, float]]] = {scan: {} for scan in scans}
        form = QFormLayout()
        for scan in scans:
            for name, (title, unit, get_value) in TIMING_FIELDS[scan.role].items():
                field = QDoubleSpinBox(decimals=3, maximum=1000, suffix=unit)
                field.setSpecialValueText("unknown")
                try:
                    field.setValue(get_value(scan) or 0)
                except InputError:
                    field.setValue(0)
                self.fields[scan][name] = field, field.value()
                form.addRow(title, field)
        self.setLayout(make_column(form, self.buttons, margin=14))

    def get_updated_scans(self) -> list[Scan]:
        """Return the scans with the modified values applied."""
        return [
            timing.override_timing(
                scan,
                **{
                    name: spinbox.value()
                    for name, (spinbox, initial) in fields.items()
                    if spinbox.value() not in (0, initial)
                },
            )
            for scan, fields in self.fields.items()
        ]
