"""Which maps a visit can have, and computing them without losing imported maps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

from gbmviewer.analysis.diffusion.scheme import GradientScheme
from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, ignore_progress
from gbmviewer.core.provenance import is_stale
from gbmviewer.core.roles import CUSTOM_MAP_PREFIX, IMAGE_ROLES
from gbmviewer.core.visit import Scan, Visit
from gbmviewer.workflows.maps import series
from gbmviewer.workflows.maps.fits import get_dsc_timing, get_echo_gap_ms, get_fids
from gbmviewer.workflows.opening import get_unused_role
from gbmviewer.workflows.registration.images import get_family

MapKind = Literal["diffusion", "perfusion", "spectroscopy"]
MAP_KINDS: tuple[MapKind, ...] = get_args(MapKind)
SOURCE_ROLES: dict[MapKind, str] = {"diffusion": "dwi", "perfusion": "dsc", "spectroscopy": "mrsi"}
SHORT_ECHO = "dsc_short"
QUALITY_ROLES: dict[MapKind, str] = {"perfusion": "perfusion_quality", "spectroscopy": "spectral_quality"}

MapState = Literal["missing", "stale", "current", "imported", "unavailable"]

# These share an intensity scale, so imported and computed maps must not be mixed.
_SHARED_SCALE_ROLES = ("cho", "cr", "naa", "lactate", "lipid", "noise")


@dataclass(frozen=True)
class MapStatus:
    """`state` is "imported" if every computable map is already present as an imported map."""

    kind: MapKind
    state: MapState
    roles: tuple[str, ...] = ()
    """The maps that `compute_maps` would give."""
    imported: tuple[str, ...] = ()
    """The imported maps, which are recomputed only with `replace_imported`."""
    reason: str = ""
    """The reason that the state is "unavailable" or "stale"."""

    @property
    def due(self) -> bool:
        return self.state in ("missing", "stale")


@dataclass(frozen=True)
class _Plan:
    sources: tuple[Scan, ...]
    roles: tuple[str, ...]
    imported: tuple[str, ...]


def get_map_kind(role: str) -> MapKind | None:
    """Return the kind of a raw series or of a map that can be computed from one."""
    family = get_family(role) if role in IMAGE_ROLES else None
    return next((kind for kind in MAP_KINDS if kind == family), None)


def map_status(visit: Visit, kind: MapKind) -> MapStatus:
    """Return the status from headers alone. Errors that need the fit, such as no bolus, are not detected."""
    try:
        plan = _plan_maps(visit, kind, replace_imported=False)
    except InputError as error:
        return MapStatus(kind, "unavailable", reason=str(error))
    status = MapStatus(kind, "current" if plan.roles else "imported", plan.roles, plan.imported)
    present = [scan for role in plan.roles if (scan := visit.scan(role))]
    if any(_is_outdated(scan, plan.sources) for scan in present):
        titles = " or ".join(source.title for source in plan.sources)
        return replace(status, state="stale", reason=f"{titles} changed after the maps were computed.")
    return replace(status, state="missing") if len(present) < len(plan.roles) else status


def compute_maps(
    visit: Visit,
    kind: MapKind,
    progress: Progress = ignore_progress,
    *,
    replace_imported: bool = False,
    paper: bool = False,
) -> list[Scan]:
    """Compute a visit's maps from its raw series. Nothing is stored.

    Parameters
    ----------
    visit : Visit
        Must hold all its maps of this kind.
    kind : {"diffusion", "perfusion", "spectroscopy"}
    progress : callable
    replace_imported : bool
        Also recompute imported maps. The imported ones are returned too, renamed as "Imported ADC" and so on.
    paper : bool
        Compute the ADC as the two-point mean over directions, not from the tensor.

    Returns
    -------
    list of Scan
        For `with_maps`, on the series' grid. ADC is in 10⁻⁶ mm²/s, and unmeasured voxels are NaN.
    """
    plan = _plan_maps(visit, kind, replace_imported)
    if not plan.roles:
        return []
    source = plan.sources[0]
    try:
        if kind == "diffusion":
            scans = series.compute_diffusion_scans(source, paper, progress)
        elif kind == "perfusion":
            scans = series.compute_perfusion_scans(source, visit.scan(SHORT_ECHO), progress)
        elif source.role == "mrsi":
            scans = series.compute_spectroscopy_scans(source, progress)
        else:
            scans = series.compute_index_scans(plan.sources)
    except InputError as error:
        raise _add_error_context(visit, source.title, error) from error
    used_roles = [scan.role for scan in visit.scans]
    renamed = [
        replace(scan, role=get_unused_role(f"{CUSTOM_MAP_PREFIX}Imported {scan.title}", used_roles))
        for scan in visit.scans
        if scan.role in plan.roles and not scan.provenance
    ]
    return [scan for scan in scans if scan.role in plan.roles] + renamed


def compute_pending_maps(visit: Visit, kind: MapKind, progress: Progress = ignore_progress) -> list[Scan]:
    """Return the maps of `kind` that are missing or stale, by the method that they had."""
    status = map_status(visit, kind)
    if not status.due:
        return []
    adc = visit.scan("adc")
    method = adc.provenance.parameters.get("method") if adc and adc.provenance else None
    # Beside an FA, a two-point ADC was the user's choice.
    scans = compute_maps(visit, kind, progress, paper=method == "two-point" and visit.scan("fa") is not None)
    return [scan for scan in scans if status.state == "stale" or not visit.scan(scan.role)]


def with_maps(visit: Visit, scans: Sequence[Scan]) -> Visit:
    """Return a copy of `visit` with computed maps. A map that was imported in the meantime is kept.

    Parameters
    ----------
    visit : Visit
    scans : sequence of Scan
        From `compute_maps`. Each replaces the scan with its role.

    Returns
    -------
    Visit
    """
    renamed_hashes = {scan.stored.hash for scan in scans if not scan.provenance}
    imported = [
        scan for scan in visit.scans if not scan.provenance and scan.stored.hash not in renamed_hashes
    ]
    return replace(
        visit, scans=tuple({scan.role: scan for scan in (*visit.scans, *scans, *imported)}.values())
    )


def _plan_maps(visit: Visit, kind: MapKind, replace_imported: bool) -> _Plan:
    imported = {scan.role for scan in visit.scans if not scan.provenance}
    roles = tuple(
        role for role, info in IMAGE_ROLES.items() if info.kind == kind or role == QUALITY_ROLES.get(kind)
    )
    source = visit.scan(SOURCE_ROLES[kind])
    title = IMAGE_ROLES[SOURCE_ROLES[kind]].title
    if kind == "spectroscopy" and imported & set(_SHARED_SCALE_ROLES) and not (source and replace_imported):
        heights = tuple(
            scan for role in _SHARED_SCALE_ROLES[:3] if role in imported and (scan := visit.scan(role))
        )
        try:
            series.check_metabolite_maps(heights)
        except InputError as error:
            if source:
                return _Plan((source,), (), tuple(role for role in roles if role in imported))
            raise _add_error_context(visit, "Spectroscopy", error) from error
        sources, computable_roles = heights, series.get_index_roles(scan.role for scan in heights)
        roles = roles if source else computable_roles
    elif source is None:
        raise InputError(f"The visit {visit.name} has no {title} series. Add one to compute {kind} maps.")
    else:
        sources = (source,)
        try:
            if kind == "diffusion":
                roles = roles if GradientScheme.from_table(source.diffusion).has_tensor else ("adc",)
            elif kind == "spectroscopy":
                get_fids(source)
            else:
                get_dsc_timing(source)
                if short_echo := visit.scan(SHORT_ECHO):
                    get_echo_gap_ms(source, short_echo)
                    sources += (short_echo,)
        except InputError as error:
            raise _add_error_context(visit, title, error) from error
        computable_roles = roles
    computed = tuple(role for role in computable_roles if replace_imported or role not in imported)
    return _Plan(sources, computed, tuple(role for role in roles if role in imported))


def _is_outdated(scan: Scan, sources: Sequence[Scan]) -> bool:
    assert scan.provenance
    hashes = Visit("", tuple(sources)).get_input_hashes()
    settings = series.get_series_settings(sources) if sources[0].role in SOURCE_ROLES.values() else {}
    return (
        is_stale(scan.provenance, hashes)
        or set(hashes) != set(scan.provenance.inputs)
        or not settings.items() <= scan.provenance.parameters.items()
    )


def _add_error_context(visit: Visit, title: str, error: InputError) -> InputError:
    return InputError(f"{title} of the visit {visit.name}: {error}")
