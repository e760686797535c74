import shutil

import pandas as pd
import pytest

from gbmviewer.core.resources import get_resource_path
from gbmviewer.io import reports
from gbmviewer.io.reports import Chart, Table, format_with_interval, write_report

MARKUP_TEXT = "<script>$x^$</script>"


@pytest.fixture
def template(tmp_path, monkeypatch):
    directory = shutil.copytree(get_resource_path("reports"), tmp_path / "templates")
    (directory / "page.html").write_text(
        '{% extends "base.html" %}{% from "exhibit.html" import exhibit %}{% block body %}'
        '{% call exhibit("table") %}Rows{% endcall %}{% call exhibit("chart") %}Lines{% endcall %}'
        '{% call exhibit("absent") %}Nothing{% endcall %}{% endblock %}'
    )
    monkeypatch.setattr(reports, "get_resource_path", lambda name: directory)
    return "page.html"


def test_exhibits_are_inlined_escaped_and_written_beside_the_page(tmp_path, template):
    data = pd.DataFrame({"name": [MARKUP_TEXT], "az": [0.12345]})
    exhibits = {"table": Table(data), "chart": Chart(lambda figure: figure.suptitle(MARKUP_TEXT), data)}
    write_report(tmp_path / "out/report.html", template, exhibits, synthetic=True, versions={})
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "<script" not in page and page.count("&lt;script&gt;$x^$") == 2
    assert "<td>0.12</td>" in page and "<svg" in page and "Synthetic" in page and "Nothing" not in page
    names = {path.name for path in (tmp_path / "out").iterdir()}
    assert names == {"report.html", "table.csv", "chart.csv", "chart.svg"}
    assert pd.read_csv(tmp_path / "out/table.csv").az[0] == 0.12345


def test_an_unknown_interval_is_omitted():
    assert format_with_interval(0.8, (0.7, 0.9)) == "0.80 (0.70–0.90)"
    assert format_with_interval(0.8, (float("nan"), None)) == "0.80"
