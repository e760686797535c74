"""Importing a table, or the series that were discovered in a tree."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from statistics import fmean
from threading import Event
from types import MappingProxyType

from gbmviewer.core.errors import Cancelled, InputError
from gbmviewer.core.progress import Progress, ignore_progress, scale_progress
from gbmviewer.core.roles import MASK_ROLES, parse_role
from gbmviewer.core.workers import get_default_worker_count, wait_for_result
from gbmviewer.io.archives import get_archive_path
from gbmviewer.io.patient import is_patient
from gbmviewer.io.pseudonym_store import get_pseudonym_store_path, get_pseudonyms_by_hospital_id
from gbmviewer.workflows.importing.discovery import discover_series
from gbmviewer.workflows.importing.grouping import regroup_series, select_patients
from gbmviewer.workflows.importing.patient_import import import_patient
from gbmviewer.workflows.importing.records import DiscoveredSeries, DiscoveryResult, group_by_identity
from gbmviewer.workflows.importing.report import PLAIN_LABEL, ImportReport, ListedSeries, format_skipped

Roles = Mapping[str, str | None]
"""The user's answer or correction for each protocol. None, or "skip", excludes the protocol."""

_EMPTY: Mapping[str, str] = MappingProxyType({})
_MAX_THREAD_COUNT = 4  # each holds the images of a few visits


def import_source(
    source: str | Path,
    project: str | Path,
    roles: Roles = _EMPTY,
    progress: Progress = ignore_progress,
    *,
    same_patient: Collection[str] = (),
    patients: Collection[str] | None = None,
    layout: str = "",
    regroup: Mapping[str, str] = _EMPTY,
    visit_order: Sequence[str] = (),
) -> ImportReport:
    """Import what `project` lacks from a table, a DICOM tree or a tree of image files.

    Parameters
    ----------
    source : str or Path
        The table or the tree, which is only read. The other options apply to trees only.
    project : str or Path
        The project directory, which is created if necessary.
    roles : mapping of str to str or None
        The role of each protocol to answer or correct. None or "skip" excludes the protocol.
    progress : callable
        Called with the completed fraction and a message. It may raise `Cancelled`.
    same_patient : collection of str
        Hospital IDs that are one person each, whatever names and birth dates the headers give.
    patients : collection of str, optional
        The patients to import, as `list_series` names them. By default all.
    layout : str
        The position of patient and visit in the paths of image files, such as "{patient}/{visit}" or
        "*/{patient}_{visit}_*". By default it is inferred from the tree.
    regroup : mapping of str to str
        Corrections to the grouping that `list_series` shows, from "PATIENT" to "PATIENT" or from
        "PATIENT/VISIT" to "PATIENT/VISIT".
    visit_order : sequence of str
        The visit labels from the earliest, for labels that state no order themselves.

    Returns
    -------
    ImportReport
        The imported `series` and `patients`, the `skipped` sources with their reasons, and `notes`.

    Raises
    ------
    InputError
        If `source` has no series, an option names nothing in it, or its layout is ambiguous.
    """
    source, project = Path(source), Path(project)
    _check_project(project)
    if is_table(source):
        from gbmviewer.workflows.importing.table import import_table

        if roles or same_patient or patients or layout or regroup or visit_order:
            raise InputError(
                f"{source}: a table gives its own roles and patients. Change them there, without --role, "
                "--same-patient or the other options for trees."
            )
        return import_table(source, project, progress)
    return import_discovered(
        _discover_nonempty(source, layout, scale_progress(progress, 0, 0.15)),
        project,
        roles,
        scale_progress(progress, 0.15, 1),
        same_patient=same_patient,
        patients=patients,
        regroup=regroup,
        visit_order=visit_order,
    )


def list_series(
    source: str | Path,
    roles: Roles = _EMPTY,
    progress: Progress = ignore_progress,
    *,
    patients: Collection[str] | None = None,
    layout: str = "",
    regroup: Mapping[str, str] = _EMPTY,
) -> tuple[list[ListedSeries], list[str]]:
    """List how `import_source` would group a tree, and the roles that it proposes. Nothing is written.

    Parameters
    ----------
    source, roles, progress, patients, layout, regroup
        As for `import_source`.

    Returns
    -------
    series : list of ListedSeries
        The `patient`, `visit`, `protocol`, `role`, `remark` and `path` of each series.
    messages : list of str
        Any ambiguity of the layout, and the skipped files.
    """
    if is_table(Path(source)):
        raise InputError(
            f"{source}: a table states its own patients, visits and roles. Only a tree is listed."
        )
    discovery = regroup_series(_discover_nonempty(Path(source), layout, progress), regroup)
    roles = _parse_roles(roles, discovery)
    discovery = discovery if patients is None else select_patients(discovery, patients)
    rows = [
        ListedSeries(
            series.patient,
            series.visit,
            series.protocol,
            roles.get(series.protocol, series.role),
            "" if series.protocol in roles else series.ambiguity or series.exclusion or series.evidence,
            str(get_archive_path(series.path)),
        )
        for series in discovery.series
    ]
    ambiguities = [discovery.layout_ambiguity] if discovery.ambiguous_ids else []
    return rows, ambiguities + format_skipped(discovery.skipped, discovery.root)


def import_discovered(
    discovery: DiscoveryResult,
    project: Path,
    roles: Roles = _EMPTY,
    progress: Progress = ignore_progress,
    *,
    same_patient: Collection[str] = (),
    patients: Collection[str] | None = None,
    regroup: Mapping[str, str] = _EMPTY,
    visit_order: Sequence[str] = (),
) -> ImportReport:
    """Import `discovery` like `import_source`. A bad series stops no other; a cancel keeps what is done."""
    _check_project(project)
    roles = _parse_roles(roles, discovery)
    discovery = regroup_series(discovery, regroup)
    hospital_ids = {series.hospital_id for series in discovery.series}
    _check_same_patient(same_patient, discovery.series)
    discovery = discovery if patients is None else select_patients(discovery, patients)
    if is_layout_unresolved(discovery, project):
        raise InputError(f"{discovery.layout_ambiguity} Give the right one with --layout.")
    # An ID that is in use must not be taken for the earlier name of another patient.
    discovered = [
        replace(series, alternative_ids=tuple(set(series.alternative_ids) - hospital_ids))
        for series in discovery.series
    ]
    report = ImportReport(skipped=list(discovery.skipped), root=discovery.root)
    for patient_report in _import_patients(discovered, project, roles, same_patient, visit_order, progress):
        report.series += patient_report.series
        report.skipped += patient_report.skipped
        report.notes += patient_report.notes
    if any(series.role == PLAIN_LABEL for series in report.series):
        protocols = {
            series.protocol for series in discovered if roles.get(series.protocol, series.role) == PLAIN_LABEL
        }
        report.notes.append(
            "These contours have no role, so no analysis uses them yet: "
            f"{', '.join(map(repr, sorted(protocols)))}. "
            "Give one a role in the window, or import again with --role 'NAME=enhancing'."
        )
    return report


def is_layout_unresolved(discovery: DiscoveryResult, project: Path) -> bool:
    """Return whether the layout is ambiguous, and `project` has not taken its names for patients before."""
    ambiguous_ids = discovery.ambiguous_ids & {series.hospital_id for series in discovery.series}
    if not ambiguous_ids:
        return False
    pseudonyms = get_pseudonyms_by_hospital_id()
    return not any(
        is_patient(project / name)
        for hospital_id in ambiguous_ids
        for name in pseudonyms.get(hospital_id, ())
    )


def is_table(source: Path) -> bool:
    if not source.is_file():
        return False
    from gbmviewer.io.tables import is_table_file  # imports pandas, which a tree does not need

    return is_table_file(source)


def _discover_nonempty(source: Path, layout: str, progress: Progress) -> DiscoveryResult:
    discovery = discover_series(source, progress, layout=layout)
    if not discovery.series:
        examples = "".join(f"\n{line}" for line in format_skipped(discovery.skipped, discovery.root)[:5])
        raise InputError(
            f"{source}: the source has no MR series that can be imported. "
            f"Choose a directory of DICOM or NIfTI files, or a table.{examples}"
        )
    return discovery


def _import_patients(
    discovered: Sequence[DiscoveredSeries],
    project: Path,
    roles: Roles,
    same_patient: Collection[str],
    visit_order: Sequence[str],
    progress: Progress,
) -> list[ImportReport]:
    """Import several patients at a time, since dcm2niix and the compression release the GIL.

    People who share an ID are imported in sequence, as each match depends on the earlier ones.
    """
    people_by_id, stop_event = defaultdict(list), Event()
    for person in group_by_identity(discovered):
        people_by_id[person[0].hospital_id].append(person)
    fractions = dict.fromkeys(people_by_id, 0.0)

    def import_id(hospital_id: str) -> list[ImportReport]:
        def record_progress(fraction: float, message: str) -> None:
            if stop_event.is_set():
                raise Cancelled
            fractions[hospital_id] = fraction

        reports, people = [], people_by_id[hospital_id]
        for index, person in enumerate(people):
            step = scale_progress(record_progress, index / len(people), (index + 1) / len(people))
            step(0, "")
            reports.append(
                import_patient(person, project, roles, hospital_id in same_patient, visit_order, step)
            )
        fractions[hospital_id] = 1
        return reports

    def report_progress(_: float, message: str) -> None:
        progress(fmean(fractions.values()), message)

    pool, reports = ThreadPoolExecutor(min(_MAX_THREAD_COUNT, get_default_worker_count())), []
    try:
        for index, future in enumerate([pool.submit(import_id, hospital_id) for hospital_id in people_by_id]):
            message = f"Importing patient {index + 1} of {len(people_by_id)}"
            report_progress(0, message)
            reports += wait_for_result(future, report_progress, 0, message)
    finally:
        stop_event.set()
        pool.shutdown(cancel_futures=True)
    return reports


def _check_project(project: Path) -> None:
    if project.is_file() or is_patient(project):
        raise InputError(
            f"{project}: the path is a file or a patient, not a project. Choose a project or a new directory."
        )
    if get_pseudonym_store_path().resolve().is_relative_to(project.resolve()):
        raise InputError(
            f"{project}: the private key would lie inside the project. Give the project its own directory."
        )


def _check_same_patient(hospital_ids: Collection[str], discovered: Sequence[DiscoveredSeries]) -> None:
    if unknown_ids := set(hospital_ids) - {series.hospital_id for series in discovered}:
        raise InputError(
            f"no series has the patient ID '{min(unknown_ids)}'. Give it as the import lists it."
        )
    images: dict[tuple[object, ...], DiscoveredSeries] = {}
    for series in discovered:
        if series.hospital_id in hospital_ids and series.role and not series.files:
            other = images.setdefault((series.hospital_id, series.visit_key, series.role), series)
            if other.identity != series.identity:
                raise InputError(
                    f"{other.path} and {series.path} would be the same image of one visit, so the ID "
                    f"'{series.hospital_id}' is not joined. If they are visits of one person, give --layout."
                )


def _parse_roles(roles: Roles, discovery: DiscoveryResult) -> Roles:
    protocols = {series.protocol: series for series in discovery.series}
    parsed_roles = {}
    for protocol, answer in roles.items():
        if protocol not in protocols:
            nearest = "', '".join(get_close_matches(protocol, protocols, n=8, cutoff=0))
            raise InputError(f"no series has the protocol '{protocol}'. The nearest are: '{nearest}'.")
        role: str | None = (answer or "").strip().lower()
        if role != PLAIN_LABEL:
            role = None if role in ("", "skip", "none") else parse_role(answer or "")
        series, is_mask = protocols[protocol], role in (*MASK_ROLES, PLAIN_LABEL)
        if role and series.spectroscopy and role != "mrsi":
            raise InputError(f"'{protocol}' is spectroscopy. Give it the role mrsi, or skip it.")
        if is_mask and series.files:
            raise InputError(
                f"'{protocol}' is an image, and {role} is a mask's role. Give it an image's role."
            )
        if role and not is_mask and series.label is not None:
            raise InputError(
                f"'{protocol}' is a mask. Give it one of: {', '.join(MASK_ROLES)}, {PLAIN_LABEL}."
            )
        parsed_roles[protocol] = role
    return parsed_roles
