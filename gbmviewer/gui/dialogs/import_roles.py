"""The protocols of an import, each with a thumbnail and a choice of role."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from PySide6.QtCore import QSize, Signal
from PySide6.QtGui import QColor, QIcon, QImage, QPixmap
from PySide6.QtWidgets import QComboBox, QTreeWidgetItem

from gbmviewer.core.progress import Progress
from gbmviewer.core.roles import IMAGE_ROLES, MASK_ROLES
from gbmviewer.gui.jobs import JobRunner
from gbmviewer.gui.theme import MUTED_COLOUR, WARNING_COLOUR
from gbmviewer.gui.views.painting import to_qimage
from gbmviewer.gui.widgets import (
    ListTable,
    format_tooltip,
    make_column,
    make_combo,
    make_container,
    set_choices,
)
from gbmviewer.workflows.importing.report import get_role_title

if TYPE_CHECKING:
    from gbmviewer.workflows.importing.records import DiscoveredSeries

THUMBNAIL_CHANNEL = "thumbnails"
_UNANSWERED, _SKIP = "?", "skip"
_THUMBNAIL_SIZE = QSize(72, 72)


class ProtocolTable(ListTable):
    edited = Signal()

    def __init__(self, jobs: JobRunner) -> None:
        super().__init__(("", "Protocol", "Series", "Import as"), 1)
        self.setIconSize(_THUMBNAIL_SIZE)
        self.setUniformRowHeights(False)
        self.setWordWrap(True)
        self._jobs = jobs
        self.choices: dict[str, QComboBox] = {}
        self._proposals: dict[str, str] = {}
        self._confirmed_protocols: set[str] = set()

    def set_series(self, discovered: Sequence["DiscoveredSeries"]) -> None:
        """Show a row for each protocol: the ambiguous ones first, and those without a role last."""
        self._jobs.cancel(THUMBNAIL_CHANNEL)
        self.clear()
        self.choices, self._proposals, self._confirmed_protocols = {}, {}, set()
        protocols = defaultdict(list)
        for series in discovered:
            protocols[series.protocol].append(series)
        groups = sorted(
            protocols.values(),
            key=lambda group: (not group[0].ambiguity, not group[0].role, group[0].protocol),
        )
        self._load_thumbnails([(group[0], self._add_protocol(group)) for group in groups])

    def get_answers(self) -> dict[str, str]:
        """Return the roles that the user chose. Choosing the proposed role overrules the voxel checks."""
        return {
            protocol: choice.currentData()
            for protocol, choice in self.choices.items()
            if choice.currentData() != _UNANSWERED
            and (choice.currentData() != self._proposals[protocol] or protocol in self._confirmed_protocols)
        }

    def get_unanswered_protocols(self) -> set[str]:
        return {protocol for protocol, choice in self.choices.items() if choice.currentData() == _UNANSWERED}

    def _add_protocol(self, group: Sequence["DiscoveredSeries"]) -> QTreeWidgetItem:
        first = group[0]
        text = f"{first.protocol}\n{first.ambiguity or first.exclusion or first.evidence}".strip()
        item = QTreeWidgetItem(self, ["", text, str(len(group))])
        item.setSizeHint(0, _THUMBNAIL_SIZE + QSize(8, 6))
        item.setToolTip(1, format_tooltip(text))
        if not first.role:
            item.setForeground(1, QColor(WARNING_COLOUR if first.ambiguity else MUTED_COLOUR))
        all_roles = IMAGE_ROLES if first.label is None else MASK_ROLES
        roles = dict.fromkeys([*first.candidates, *filter(None, [first.role]), *all_roles])
        options = [("Choose…", _UNANSWERED)] if first.ambiguity else []
        options += [*((get_role_title(role), role) for role in roles), ("Don't import", _SKIP)]
        self._proposals[first.protocol] = _UNANSWERED if first.ambiguity else first.role or _SKIP
        choice = self.choices[first.protocol] = make_combo("This applies to every series of the protocol")
        choice.setMinimumContentsLength(15)
        set_choices(choice, options, self._proposals[first.protocol])
        choice.activated.connect(lambda: self._confirmed_protocols.add(first.protocol))
        choice.currentIndexChanged.connect(self.edited)
        self.setItemWidget(item, 3, make_container(make_column(choice, margin=6)))
        return item

    def _load_thumbnails(self, rows: Sequence[tuple["DiscoveredSeries", QTreeWidgetItem]]) -> None:
        def render_first(progress: Progress) -> np.ndarray:
            from gbmviewer.workflows.importing.thumbnail import render_thumbnail

            return np.ascontiguousarray(render_thumbnail(rows[0][0]))

        def show_thumbnail(pixels: np.ndarray | None) -> None:
            if pixels is not None:
                rows[0][1].setIcon(
                    0, QIcon(QPixmap(to_qimage(pixels, QImage.Format.Format_Grayscale8).copy()))
                )
            self._load_thumbnails(rows[1:])

        if rows:
            self._jobs.start(
                THUMBNAIL_CHANNEL,
                render_first,
                show_thumbnail,
                on_error=lambda error: show_thumbnail(None),
                quiet=True,
            )
