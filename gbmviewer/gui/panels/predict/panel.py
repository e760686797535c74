"""The Predict panel's training and prediction pages."""

from typing import TYPE_CHECKING

from PySide6.QtWidgets import QWidget

from gbmviewer.gui.banner import Banner
from gbmviewer.gui.controllers.analysis import AnalysisRunner
from gbmviewer.gui.controllers.saving import SaveController
from gbmviewer.gui.panels.panel import make_scrolling_tabs
from gbmviewer.gui.panels.predict.prediction import PredictionPage
from gbmviewer.gui.panels.predict.training import TrainingPage
from gbmviewer.gui.widgets import make_column

if TYPE_CHECKING:
    from gbmviewer.workflows.enhancement.training import TrainingResult


class PredictPanel(QWidget):
    def __init__(self, analyses: AnalysisRunner, banner: Banner, saver: SaveController) -> None:
        super().__init__()
        self.training = TrainingPage(analyses, banner, saver, self._use_trained_model)
        self.prediction = PredictionPage(analyses, banner)
        self.prediction.refresh_on(saver.work_saved)
        self.tabs = make_scrolling_tabs({"Train": self.training, "Predict": self.prediction})
        self.setLayout(make_column(self.tabs))

    def _use_trained_model(self, result: "TrainingResult") -> None:
        self.prediction.model_selector.set_model(result.model, result.path)
        self.tabs.setCurrentIndex(1)
