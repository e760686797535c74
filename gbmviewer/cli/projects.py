"""Commands on whole projects: demo, import, clinical and measurements."""

import importlib
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from gbmviewer.cli.options import Json, Output, Seed
from gbmviewer.cli.output import print_metrics, print_warnings, show_progress_bar
from gbmviewer.core.errors import InputError


def create_demo(
    project: Annotated[Path | None, typer.Argument(help="By default, in your data directory.")] = None,
    patients: Annotated[int, typer.Option(min=1, max=999)] = 8,
    no_window: Annotated[bool, typer.Option("--no-window", help="Only build it.")] = False,
    dicom: Annotated[
        bool, typer.Option("--dicom", help="Write a DICOM tree instead, to test the import with.")
    ] = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Build a project of synthetic patients and open it."""
    if not (no_window or dicom):
        from gbmviewer.gui.app import run_window

        run_window(lambda window: window.opener.open_demo(project, patients, seed))
        return
    from gbmviewer.demo.dicom_tree import write_dicom_tree
    from gbmviewer.demo.patients import RAW_PATIENTS, build_demo, get_demo_directory

    if dicom and project is None:
        raise InputError("--dicom requires a PROJECT directory to write into.")
    directory = project or get_demo_directory()
    with show_progress_bar() as progress:
        if dicom:
            write_dicom_tree(directory, patients, seed, progress)
        else:
            build_demo(directory, patients, seed, progress, raw_patients=RAW_PATIENTS)
    print_metrics({"folder": str(directory), "patients": patients, "synthetic": True}, as_json)


def import_series(
    source: Annotated[
        Path, typer.Argument(help="A DICOM tree, a NIfTI tree, or a table of patient,visit,role,path.")
    ],
    project: Path,
    role: Annotated[
        list[str] | None,
        typer.Option(metavar="PROTOCOL=ROLE", help="Set a protocol's role; 'skip' excludes the protocol."),
    ] = None,
    same_patient: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ID", help="A hospital ID that is one person, though names or birth dates differ."
        ),
    ] = None,
    patient: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Import only this patient. May be repeated.")
    ] = None,
    layout: Annotated[
        str,
        typer.Option(metavar="PATTERN", help="Where paths name patient and visit: '{patient}/{visit}'."),
    ] = "",
    regroup: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD=NEW", help="Move a PATIENT, or a PATIENT/VISIT, that --dry-run lists."),
    ] = None,
    visit_order: Annotated[
        str, typer.Option(metavar="A,B,...", help="The visit names from the earliest, if they give no order.")
    ] = "",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the patients, visits and roles, and import nothing.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Import the series that a project does not have yet. The source is not modified."""
    _import_pydicom_without_requests()
    from gbmviewer.workflows.importing.tree import import_source, list_series

    roles = _parse_assignments("--role", "PROTOCOL=ROLE", role or ())
    moves = _parse_assignments("--regroup", "OLD=NEW", regroup or ())
    if dry_run:
        with show_progress_bar() as progress:
            rows, messages = list_series(
                source, roles, progress, patients=patient or None, layout=layout, regroup=moves
            )
        print_warnings(messages)
        if as_json:
            print_metrics({"series": list(map(asdict, rows))}, as_json)
        else:
            for row in rows:
                print(f"{row.patient}/{row.visit}", row.protocol, row.role or "-", row.remark, sep="\t")
        return
    with show_progress_bar() as progress:
        imported = import_source(
            source,
            project,
            roles,
            progress,
            same_patient=same_patient or (),
            patients=patient or None,
            layout=layout,
            regroup=moves,
            visit_order=[label.strip() for label in visit_order.split(",") if label.strip()],
        )
    print_warnings(imported.format_lines())
    if as_json:
        print_metrics({"patients": imported.patients, **asdict(imported)}, as_json)
    else:
        print(imported.format_summary())


def _import_pydicom_without_requests() -> None:
    """Save 0.1 s: pydicom imports the optional `requests` only to download its own test data."""
    if "requests" not in sys.modules:
        sys.modules["requests"] = None  # type: ignore[assignment]
        try:
            importlib.import_module("pydicom")
        finally:
            del sys.modules["requests"]


def _parse_assignments(option: str, form: str, values: Sequence[str]) -> dict[str, str]:
    if malformed := [value for value in values if "=" not in value]:
        raise InputError(f"{option} takes {form}, not '{malformed[0]}'.")
    return {name: value for name, _, value in (text.rpartition("=") for text in values)}


def join_clinical_table(
    table: Annotated[Path, typer.Argument(help="CSV or xlsx, with a column of pseudonyms or hospital IDs.")],
    project: Path,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A column to store beside site and response.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Join a clinical table to a project."""
    from gbmviewer.workflows.clinical import read_clinical, store_clinical

    matched = read_clinical(table, project)
    with show_progress_bar() as progress:
        stored = matched.standard_columns + store_clinical(matched, keep or (), progress)
    print_metrics(
        {
            "matched": list(matched.rows),
            "stored": stored,
            "unmatched": matched.unmatched,
            "without_row": matched.without_row,
        },
        as_json,
    )


def write_measurements(project: Path, output: Output, as_json: Json = False) -> None:
    """Write every measurement of a project as one tidy CSV or xlsx."""
    from gbmviewer.workflows.measurements import export_measurements

    with show_progress_bar() as progress:
        rows, skipped = export_measurements(project, output, progress)
    print_metrics({"rows": rows} | ({"skipped": skipped} if skipped or as_json else {}), as_json)
