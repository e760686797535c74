"""Widget factories and small widgets. All show plain text, since Qt would parse users' text as markup."""

import html
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from PySide6.QtCore import QEvent, QObject, QRegularExpression, QSize, Qt, Signal
from PySide6.QtGui import QAction, QPainter, QRegularExpressionValidator
from PySide6.QtWidgets import (
    QBoxLayout,
    QCheckBox,
    QComboBox,
    QDoubleSpinBox,
    QFormLayout,
    QGridLayout,
    QHBoxLayout,
    QHeaderView,
    QLabel,
    QLayout,
    QLineEdit,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QTabWidget,
    QTreeWidget,
    QTreeWidgetItem,
    QVBoxLayout,
    QWidget,
)

from gbmviewer.gui.theme import get_icon

STRETCH = None
_WINDOW_FRAME_SIZE = QSize(16, 50)

QObjectType = TypeVar("QObjectType", bound=QObject)


def set_properties(item: QObjectType, **properties: object) -> QObjectType:
    """Set Qt properties by name. Constructors also accept them, but their type stubs do not."""
    for name, value in properties.items():
        item.setProperty(name, value)
    return item


def make_checkbox(text: str, tooltip: str, *, checked: bool = False) -> QCheckBox:
    return set_properties(
        QCheckBox(text), toolTip=format_tooltip(tooltip), checked=checked, focusPolicy=Qt.FocusPolicy.TabFocus
    )


def make_label(text: str = "", variant: str = "", *, wrap: bool = False) -> QLabel:
    widget = QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
    widget.setProperty("variant", variant)
    return widget


class MessageLabel(QLabel):
    """A word-wrapped label that is hidden while it is empty."""

    def __init__(self, variant: str = "warning") -> None:
        super().__init__(textFormat=Qt.TextFormat.PlainText, wordWrap=True)
        self.setProperty("variant", variant)
        self.hide()

    def set_messages(self, *messages: str | None) -> None:
        self.setText("\n".join(filter(None, messages)))
        self.setVisible(bool(self.text()))


class ElidedLabel(QLabel):
    """A single-line label that fills the remaining width and elides longer text."""

    def __init__(self, text: str = "", variant: str = "") -> None:
        super().__init__(text, textFormat=Qt.TextFormat.PlainText)
        self.setProperty("variant", variant)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)

    def paintEvent(self, event: QEvent) -> None:
        text = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideRight, self.width())
        with QPainter(self) as painter:
            painter.drawText(self.rect(), Qt.AlignmentFlag.AlignVCenter, text)


def resize_within_screen(window: QWidget, width: int, height: int) -> None:
    window.resize(QSize(width, height).boundedTo(window.screen().availableSize() - _WINDOW_FRAME_SIZE))


def set_variant(widget: QLabel, variant: str) -> None:
    if widget.property("variant") != variant:
        widget.setProperty("variant", variant)
        widget.style().polish(widget)


def format_tooltip(text: str) -> str:
    return f"<p>{html.escape(text)}</p>" if text else ""


def make_button(
    text: str,
    icon_name: str,
    tooltip: str,
    on_click: Callable[[], object] | None = None,
    *,
    primary: bool = False,
) -> QPushButton:
    """Clicking the button does not focus it, so that Enter and letter shortcuts keep working."""
    widget = set_properties(
        QPushButton(get_icon(icon_name), text),
        focusPolicy=Qt.FocusPolicy.TabFocus,
        toolTip=format_tooltip(tooltip),
        primary=primary,
    )
    if on_click:
        widget.clicked.connect(lambda: on_click())
    return widget


def make_action_button(action: QAction, text: str = "") -> QPushButton:
    """Return a button that triggers `action`. It does not track the action's enabled state."""
    widget = set_properties(
        QPushButton(action.icon(), text or action.text()),
        focusPolicy=Qt.FocusPolicy.TabFocus,
        toolTip=action.toolTip(),
    )
    widget.clicked.connect(action.trigger)
    return widget


class _ComboBox(QComboBox):
    def wheelEvent(self, event: QEvent) -> None:
        """Ignore the wheel, so that scrolling a panel cannot change the selection."""
        event.ignore()


def make_combo(tooltip: str, choices: Iterable[tuple[str, object]] = ()) -> QComboBox:
    """`choices` are (text, value) pairs."""
    widget = _ComboBox()
    widget.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    widget.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    widget.setMinimumContentsLength(8)
    widget.setMaxVisibleItems(25)
    widget.setToolTip(format_tooltip(tooltip))
    set_choices(widget, choices)
    return widget


def set_choices(widget: QComboBox, choices: Iterable[tuple[str, object]], current: object = None) -> None:
    widget.clear()
    for text, value in choices:
        widget.addItem(text, value)
    widget.setCurrentIndex(max(0, widget.findData(current)))


def make_mm_spinbox(value: float, minimum: float, maximum: float, tooltip: str) -> QDoubleSpinBox:
    widget = QDoubleSpinBox(decimals=1, minimum=minimum, maximum=maximum, singleStep=0.5, suffix=" mm")
    widget.setValue(value)
    widget.setToolTip(format_tooltip(tooltip))
    return widget


def make_day_field(placeholder: str, tooltip: str = "") -> QLineEdit:
    """Return a field for an optional integer, which `parse_day` reads."""
    widget = QLineEdit(placeholderText=placeholder)
    widget.setValidator(QRegularExpressionValidator(QRegularExpression(r"(-?[0-9]{1,5})?"), widget))
    widget.setToolTip(format_tooltip(tooltip))
    return widget


def parse_day(field: QLineEdit) -> int | None:
    return int(field.text()) if field.text().strip("-") else None


def _fill_layout(layout: QBoxLayout, items: Iterable[QWidget | QLayout | None], margin: int) -> QBoxLayout:
    layout.setContentsMargins(margin, margin, margin, margin)
    for item in items:
        if item is STRETCH:
            layout.addStretch()
        elif isinstance(item, QLayout):
            layout.addLayout(item)
        else:
            layout.addWidget(item)
    return layout


def make_row(*items: QWidget | QLayout | None, margin: int = 0) -> QBoxLayout:
    return _fill_layout(QHBoxLayout(), items, margin)


def make_column(*items: QWidget | QLayout | None, margin: int = 0) -> QBoxLayout:
    return _fill_layout(QVBoxLayout(), items, margin)


def make_form(fields: Mapping[str, QWidget]) -> QFormLayout:
    form = QFormLayout()
    for title, field in fields.items():
        form.addRow(title, field)
    return form


def make_container(layout: QLayout) -> QWidget:
    widget = QWidget()
    widget.setLayout(layout)
    return widget


def make_button_grid(*widgets: QWidget) -> QGridLayout:
    """Return a grid of `widgets` in two columns."""
    grid = QGridLayout()
    for index, widget in enumerate(widgets):
        grid.addWidget(widget, *divmod(index, 2))
        grid.setColumnStretch(index % 2, 1)
    return grid


def make_scroll_area(content: QWidget | None = None) -> QScrollArea:
    area = set_properties(QScrollArea(widgetResizable=True), focusPolicy=Qt.FocusPolicy.NoFocus)
    if content:
        area.setWidget(content)
    return area


def make_tabs(pages: Mapping[str, QWidget]) -> QTabWidget:
    widget = set_properties(QTabWidget(), focusPolicy=Qt.FocusPolicy.TabFocus)
    widget.tabBar().setDrawBase(False)
    for title, page in pages.items():
        widget.addTab(page, title)
    return widget


class ListTable(QTreeWidget):
    """A multi-column list in which one column stretches."""

    def __init__(self, headings: Sequence[str], stretch_column: int = 0) -> None:
        super().__init__()
        self.setHeaderLabels(list(headings))
        self.setHeaderHidden(not any(headings))
        self.setRootIsDecorated(False)
        self.setUniformRowHeights(True)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.header().setStretchLastSection(False)
        self.header().setMinimumSectionSize(22)
        self.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.header().setSectionResizeMode(stretch_column, QHeaderView.ResizeMode.Stretch)

    def set_rows(self, rows: Sequence[Sequence[str]]) -> list[QTreeWidgetItem]:
        """Set the cell texts. Items are reused, since this often runs inside an item's click handler."""
        while self.topLevelItemCount() > len(rows):
            self.takeTopLevelItem(len(rows))
        items = [self.topLevelItem(index) or QTreeWidgetItem(self) for index in range(len(rows))]
        for item, texts in zip(items, rows, strict=True):
            for index, text in enumerate(texts):
                item.setText(index, text)
        return items

    def fit_rows(self, min_count: int, max_count: int) -> None:
        row_count = max(min_count, min(max_count, self.topLevelItemCount()))
        header_height = 0 if self.isHeaderHidden() else self.header().sizeHint().height()
        self.setFixedHeight(
            row_count * max(self.sizeHintForRow(0), self.fontMetrics().height() + 6) + header_height + 2
        )


class Checklist(ListTable):
    """Checkable rows, identified by key. The user's changes persist when the items are replaced."""

    def __init__(self, headings: Sequence[str]) -> None:
        super().__init__(headings, stretch_column=1)
        self._items: dict[str, QTreeWidgetItem] = {}
        self._default_keys: Collection[str] = ()

    def set_items(
        self,
        rows: Mapping[str, Sequence[str]],
        default_keys: Collection[str],
        disabled_keys: Collection[str] = (),
    ) -> None:
        """Replace the rows. Those of `default_keys` are checked unless the user has toggled them."""
        toggled_keys = set(self.get_checked_keys()) ^ (set(self._default_keys) & set(self._items))
        self._items, self._default_keys = (
            dict(zip(rows, self.set_rows(list(rows.values())), strict=True)),
            default_keys,
        )
        checked_keys = (set(default_keys) ^ toggled_keys) - set(disabled_keys)
        for key, item in self._items.items():
            item.setCheckState(0, Qt.CheckState.Checked if key in checked_keys else Qt.CheckState.Unchecked)
            item.setDisabled(key in disabled_keys)
            item.setToolTip(1, format_tooltip(item.text(1)))

    def get_checked_keys(self) -> list[str]:
        return [key for key, item in self._items.items() if item.checkState(0) == Qt.CheckState.Checked]


class NumberField(QLineEdit):
    """A field for a float of any magnitude. Invalid text reverts to the previous value."""

    entered = Signal(float)

    def __init__(self, tooltip: str) -> None:
        super().__init__(alignment=Qt.AlignmentFlag.AlignRight)
        self.setToolTip(format_tooltip(tooltip))
        self.setMaximumWidth(76)
        self._value = 0.0
        self.editingFinished.connect(self._commit_text)

    def show_value(self, value: float) -> None:
        self._value = value
        self.setText(f"{value:.0f}" if 1000 <= abs(value) < 1e8 else f"{value:.4g}")

    def _commit_text(self) -> None:
        is_edited = self.isModified()
        try:
            value = float(self.text().replace(",", "."))
        except ValueError:
            value = math.nan
        self.show_value(value if is_edited and math.isfinite(value) else self._value)
        if is_edited:
            self.entered.emit(self._value)
