"""Message boxes, file choosers and dialog base classes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QDialogButtonBox, QFileDialog, QMessageBox, QPlainTextEdit, QWidget

from gbmviewer.gui.settings import open_window_settings
from gbmviewer.gui.widgets import make_column, make_label, resize_within_screen, set_properties

StandardButton = QDialogButtonBox.StandardButton


def ask_choice(parent: QWidget, title: str, text: str, choices: Sequence[str]) -> int | None:
    """Return the index of the clicked button in `choices`, or None for Cancel."""
    box = QMessageBox(QMessageBox.Icon.NoIcon, title, text, QMessageBox.StandardButton.Cancel, parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    buttons = [box.addButton(choice, QMessageBox.ButtonRole.ActionRole) for choice in choices]
    box.setDefaultButton(buttons[0])
    box.exec()
    box.deleteLater()
    return next((index for index, button in enumerate(buttons) if button is box.clickedButton()), None)


def ask_unsaved_action(parent: QWidget, cause: str) -> Literal["retry", "discard", "stay"] | Path:
    choices = ("Try again", "Save a copy elsewhere…", "Discard the changes")
    index = ask_choice(parent, "Not saved", f"The latest changes could not be saved.\n\n{cause}", choices)
    if index == 1:
        return choose_directory(parent, "Save a copy in") or "retry"
    return "stay" if index is None else "retry" if index == 0 else "discard"


def _get_last_directory(title: str) -> Path:
    """Return the directory in which the dialog with `title` was last used."""
    return Path(str(open_window_settings().value(f"folders/{title}", Path.cwd())))


def _record_selection(title: str, name: str) -> Path | None:
    if not name:
        return None
    open_window_settings().setValue(f"folders/{title}", str(Path(name).parent))
    return Path(name)


def choose_directory(parent: QWidget, title: str) -> Path | None:
    return _record_selection(
        title, QFileDialog.getExistingDirectory(parent, title, str(_get_last_directory(title)))
    )


def choose_files(parent: QWidget, title: str, name_filter: str) -> list[Path]:
    names = QFileDialog.getOpenFileNames(
        parent, title, str(_get_last_directory(title)), f"{name_filter};;All files (*)"
    )[0]
    return [path for name in names if (path := _record_selection(title, name))]


def choose_file(parent: QWidget, title: str, name_filter: str) -> Path | None:
    name = QFileDialog.getOpenFileName(
        parent, title, str(_get_last_directory(title)), f"{name_filter};;All files (*)"
    )[0]
    return _record_selection(title, name)


def choose_output_path(
    parent: QWidget, title: str, stem: str, file_types: Mapping[str, Sequence[str]]
) -> Path | None:
    """`file_types` maps titles to suffixes. A name without a known suffix gets the selected type's first."""
    filters = {
        f"{type_title} ({' '.join(f'*{suffix}' for suffix in suffixes)})": suffixes
        for type_title, suffixes in file_types.items()
    }
    name, selected_filter = QFileDialog.getSaveFileName(
        parent, title, str(_get_last_directory(title) / stem), ";;".join(filters)
    )
    if not _record_selection(title, name):
        return None
    if name.lower().endswith(tuple(suffix for suffixes in file_types.values() for suffix in suffixes)):
        return Path(name)
    path = Path(name + filters.get(selected_filter, next(iter(filters.values())))[0])
    # The dialog confirmed overwriting only for the name without the suffix.
    can_write = (
        not path.exists()
        or ask_choice(parent, title, f"{path.name} already exists.", ["Replace"]) is not None
    )
    return path if can_write else None


class ModalDialog(QDialog):
    """A base class with OK and Cancel buttons, which the subclass adds to its layout."""

    def __init__(self, parent: QWidget, title: str, ok_text: str = "OK") -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.buttons = QDialogButtonBox(StandardButton.Ok | StandardButton.Cancel)
        self.ok = self.buttons.button(StandardButton.Ok)
        self.ok.setText(ok_text)
        self.ok.setProperty("primary", True)
        self.buttons.accepted.connect(self.accept)
        self.buttons.rejected.connect(self.reject)

    def run_modal(self) -> bool:
        is_accepted = self.exec() == QDialog.DialogCode.Accepted
        self.deleteLater()
        return is_accepted


def show_modeless_dialog(
    parent: QWidget, title: str, *widgets: QWidget, size: tuple[int, int] | None = None
) -> QDialog:
    """Show `widgets` above a Close button."""
    dialog, buttons = (
        set_properties(QDialog(parent), windowTitle=title),
        QDialogButtonBox(StandardButton.Close),
    )
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    buttons.rejected.connect(dialog.close)
    dialog.setLayout(make_column(*widgets, buttons, margin=14))
    if size:
        resize_within_screen(dialog, *size)
    dialog.show()
    return dialog


def show_details(parent: QWidget, title: str, summary: str, lines: Sequence[str]) -> QDialog:
    """Show `summary` above a scrollable list of `lines`."""
    details = QPlainTextEdit(readOnly=True)
    details.setPlainText("\n".join(lines))
    details.setTabStopDistance(210)
    return show_modeless_dialog(
        parent, title, make_label(summary, "strong", wrap=True), details, size=(760, 420)
    )
