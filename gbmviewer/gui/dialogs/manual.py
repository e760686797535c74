"""An offline viewer for the pages of docs/."""

import re
from collections.abc import Iterator

from PySide6.QtCore import Qt, QUrl
from PySide6.QtGui import QColor, QDesktopServices, QImage, QTextBlock, QTextCursor, QTextTable
from PySide6.QtWidgets import QListWidget, QTextBrowser, QWidget

from gbmviewer.core.resources import get_manual_directory
from gbmviewer.gui.theme import BORDER_COLOUR
from gbmviewer.gui.widgets import make_row

_IMAGE_WIDTH = 800


class _PageBrowser(QTextBrowser):
    def loadResource(self, resource_type: int, name: QUrl | str) -> QImage:
        """Load an image, scaled smoothly: Qt's own scaling is nearest-neighbour."""
        image, ratio = QImage(str(get_manual_directory() / QUrl(name).path())), self.devicePixelRatioF()
        image = image.scaledToWidth(round(_IMAGE_WIDTH * ratio), Qt.TransformationMode.SmoothTransformation)
        image.setDevicePixelRatio(ratio)
        return image


class Manual(QWidget):
    """The table of contents is built from the links in the manual's README.md."""

    def __init__(self, page: str) -> None:
        super().__init__()
        self._directory = get_manual_directory()
        index = (self._directory / "README.md").read_text(encoding="utf-8")
        self.titles = {name: title for title, name in re.findall(r"\[([^]]+)\]\(([\w-]+\.md)\)", index)}
        self.contents, self.text = QListWidget(), _PageBrowser(openLinks=False)
        self.contents.addItems(list(self.titles.values()))
        self.contents.setFixedWidth(self.contents.sizeHintForColumn(0) + 30)
        self.text.document().setDocumentMargin(18)
        self.setLayout(make_row(self.contents, self.text))
        self.contents.currentRowChanged.connect(lambda index: self._show_page(list(self.titles)[index]))
        self.text.anchorClicked.connect(self.open_link)
        self.open_link(QUrl(page))

    def open_link(self, link: QUrl) -> None:
        if not link.isRelative():
            QDesktopServices.openUrl(link)
        elif link.path() in self.titles:
            self.contents.setCurrentRow(list(self.titles).index(link.path()))
        for block in self._iterate_blocks():
            anchor = re.sub(r"[^\w -]", "", block.text().lower()).replace(" ", "-")
            if block.blockFormat().headingLevel() and anchor == link.fragment():
                top = self.text.document().documentLayout().blockBoundingRect(block).top()
                self.text.verticalScrollBar().setValue(round(top))

    def _show_page(self, name: str) -> None:
        self.text.setMarkdown((self._directory / name).read_text(encoding="utf-8"))
        # Qt applies no style sheet to Markdown, so blocks and tables are formatted individually.
        for block in self._iterate_blocks():
            self._format_block(block)
        for table in self.text.document().rootFrame().childFrames():
            if isinstance(table, QTextTable):
                table_format = table.format()
                table_format.setBorderBrush(QColor(BORDER_COLOUR))
                table_format.setCellPadding(5)
                table.setFormat(table_format)

    def _format_block(self, block: QTextBlock) -> None:
        cursor, block_format = QTextCursor(block), block.blockFormat()
        if block_format.headingLevel() > 1:
            block_format.setTopMargin(20)
            block_format.setBottomMargin(6)
            cursor.setBlockFormat(block_format)

    def _iterate_blocks(self) -> Iterator[QTextBlock]:
        document = self.text.document()
        return (document.findBlockByNumber(number) for number in range(document.blockCount()))
