"""The composition root of the state and the controllers."""

from gbmviewer.gui.banner import Banner
from gbmviewer.gui.controllers.analysis import AnalysisRunner
from gbmviewer.gui.controllers.auto_contour import AutoContourController
from gbmviewer.gui.controllers.batch import BatchController
from gbmviewer.gui.controllers.comparison import ComparisonController
from gbmviewer.gui.controllers.exporting import ExportController
from gbmviewer.gui.controllers.navigation import NavigationController
from gbmviewer.gui.controllers.opening import OpenController
from gbmviewer.gui.controllers.registration import RegistrationController
from gbmviewer.gui.controllers.review import ReviewController
from gbmviewer.gui.controllers.saving import SaveController
from gbmviewer.gui.jobs import JobRunner
from gbmviewer.gui.settings import open_window_settings
from gbmviewer.gui.state import ProjectState
from gbmviewer.workspace.state import Workspace
from gbmviewer.workspace.tools.toolbox import Toolbox


class Session:
    """Only the main window and its menus use this. Other classes receive the parts that they need."""

    def __init__(self, banner: Banner) -> None:
        jobs = self.jobs = JobRunner(banner)
        self.workspace = Workspace(jobs)
        tools = self.tools = Toolbox(self.workspace)
        is_second_reader = open_window_settings().value("reader") == "second"
        state = self.state = ProjectState(banner, "second" if is_second_reader else "first")
        analyses = self.analyses = AnalysisRunner(state, tools, jobs)
        saver = self.saver = SaveController(tools, jobs, banner)
        navigation = self.navigation = NavigationController(state, saver, tools, jobs)
        self.opener = OpenController(navigation, saver, tools, jobs, banner)
        self.exporter = ExportController(state, saver, tools, jobs, banner)
        self.batch = BatchController(navigation, saver, tools, jobs, banner)
        self.comparison = ComparisonController(analyses, banner)
        self.registration = RegistrationController(analyses, self.comparison, tools, banner)
        self.auto_contour = AutoContourController(tools, banner)
        self.review = ReviewController(navigation, tools, banner)

    def close(self) -> None:
        self.jobs.close()
        self.saver.stop_autosave()
