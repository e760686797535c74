"""Series as the four vendors' scanners name them, with the role that a reader of the study would give."""

import pytest

from gbmviewer.io.dicom.series_metadata import SeriesMetadata, read_series_metadata
from gbmviewer.workflows.importing.contrast_phase import infer_contrast_phase
from gbmviewer.workflows.importing.dicom_roles import get_unusable_reason, propose_role
from tests.support.dicom_builders import write_series

NAMES = {
    "t1ce": "t1_mprage_sag_p2_iso_KM|t1_se_tra_post|t1_mpr_ns_sag+KM|T1 tra nach KM|"
    "t1_fl2d_tra mit Kontrastmittel|Ax T1 +C|+C Ax FSPGR BRAVO|Sag CUBE T1 C+|"
    "AX T1 FLAIR POST|sT1W_3D_TFE Gd|T1W_SE gado|3D T1 MPRAGE CE|T1 AX POSTCONTRAST|"
    "t1_space_sag_Gadovist|T1post|T1c|T1 post perfusion|post-op T1 +C|t1_tse_pKM|3DT1 GD",
    "t1": "t1_se_tra_nativ|T1 ax ohne KM|t1_mprage prä KM|Ax T1 PRE|AX T1 FLAIR pre-contrast|"
    "T1W_SE non-contrast|T1 w/o contrast|Sag T1 -C|t1_tirm_dark-fluid nativ|T1 vor KM|"
    "T1 PREGAD|post-op T1 pre gd",
    "ask": "t1_mprage_sag_p2_iso|Ax T1 FLAIR|T1W_3D_TFE|BRAVO|T1 post-op|T1 pre post|t1_mpr_tra|T1 FA 15",
    "flair": "t2_tirm_tra_dark-fluid|t2_spc_da-fl_sag|Ax T2 FLAIR|3D_Brain_VIEW_FLAIR_SHC|FLAIR +C|"
    "Sag CUBE FLAIR",
    "t2": "t2_tse_tra_512|Ax T2 PROPELLER|T2W_TSE|t2_tse_restore|AX T2 FSE post|t2_blade_tra KM",
    "adc": "ep2d_diff_3scan_trace_p2_ADC|Apparent Diffusion Coefficient (mm2/s)|dADC|"
    "ADC (10^-6 mm²/s)|Ax ADCmap",
    "fa": "ep2d_diff_mddw_20_FA|Fractional Aniso.|FA map",
    "dwi": "resolve_4scan_trace_tra_TRACEW|Ax DWI b1000|DTI_32dir|DTI 30 dir|isoDWI|sB1000|Diffusion tra",
    "cbv": "ep2d_perf_RELCBV|rCBV",
    None: "t2_swi3d_tra|Ax SWAN|Ax T2* GRE|T2W_FFE|t2_fl2d_tra_hemo|TOF_3D_multi-slab|"
    "Exponential Apparent Diffusion|eADC|ep2d_diff_ColFA|t1_mprage_KM_SUB|Subtraktion T1|"
    "Ax T1 +C REFORMAT|3D pCASL|t1_tse_sag HWS KM|C-SPINE T2|ep2d_perf_RELCBF|t2_ciss3d|"
    "MIP_Images|t2_spc_dir|3D T1 localizer|PhoenixZIPReport",
}


def propose_roles(*study):
    """Each series of `study`, in acquisition order, is a description or a pair of that and more fields."""
    proposals = []
    for number, series in enumerate(study):
        description, fields = (series, {}) if isinstance(series, str) else series
        metadata = SeriesMetadata(
            description=description,
            number=number,
            **{name: value for name, value in fields.items() if name != "frames"},
        )
        proposals.append((metadata, propose_role(metadata, fields.get("frames", 1))))
    return ["ask" if proposal.ambiguity else proposal.role for proposal in infer_contrast_phase(proposals)]


@pytest.mark.parametrize(("role", "names"), NAMES.items(), ids=map(str, NAMES))
def test_roles_from_descriptions(role, names):
    assert {name: propose_roles(name)[0] for name in names.split("|")} == dict.fromkeys(
        names.split("|"), role
    )


def create_timings(repetition, echo, inversion=0, sequence="SE", **fields):
    times = {"repetition_ms": repetition, "echo_ms": echo, "inversion_ms": inversion}
    return times | {"sequence": frozenset(sequence.split())} | fields


@pytest.mark.parametrize(
    ("description", "metadata", "role"),
    [
        ("", create_timings(9000, 95, 2500, "SE IR"), "flair"),
        ("", create_timings(5000, 100), "t2"),
        ("", create_timings(550, 10), "ask"),
        ("", create_timings(1900, 2.5, 900, "GR IR"), "ask"),
        ("", create_timings(3000, 12), None),
        ("", create_timings(22, 3.6, 0, "GR", is_3d=True, flip_deg=18), None),
        ("Ax FLAIR post", create_timings(2000, 24, 860, "SE IR"), "t1ce"),
        ("tirm cor", create_timings(5000, 40, 160, "SE IR"), None),
        ("pd+t2_tse", create_timings(3000, 12), None),
        ("ep2d_perf", create_timings(1500, 30, 0, "EP", frames=60), "dsc"),
        ("T2* Perfusion", create_timings(1500, 30, 0, "EP GR", frames=60), "dsc"),
        ("Ax GRE EPI", create_timings(1500, 30, 0, "EP GR", frames=60), "ask"),
        ("ep2d_bold_rest", create_timings(2000, 30, 0, "EP", frames=200), None),
        ("T1 perfusion", create_timings(4, 1.5, 0, "GR", frames=60), None),
        ("DWI ADC", create_timings(5000, 90, 0, "EP", frames=2), "dwi"),
        ("t2_tse", {"frames": 2}, "ask"),
        ("", {"image_type": frozenset({"DERIVED", "DIFFUSION", "ADC"})}, "adc"),
        ("", {"sequence_name": "*ep_b1000t", "frames": 2}, "dwi"),
        ("t1_mprage_KM_MPR_cor", {"image_type": frozenset({"DERIVED"})}, None),
        ("Ax T1 +C", {"image_type": frozenset({"DERIVED", "REFORMATTED"})}, None),
        ("Ax T1 +C", {"image_type": frozenset({"DERIVED", "SECONDARY"})}, "t1ce"),
        ("T1 +C", {"image_type": frozenset({"DERIVED", "DIXON", "FAT"})}, None),
        ("T1 +C", {"image_type": frozenset({"DERIVED", "DIXON", "WATER"})}, "t1ce"),
        ("Sag T2", {"body_part": "LSPINE"}, None),
        ("Ax T2", {"body_part": "HEAD_NECK"}, "t2"),
        ("T1", {"time": 36_300, "injection_time": 36_000}, "t1ce"),
        ("T1", {"time": 35_000, "injection_time": 36_000, "has_agent": True}, "t1"),
    ],
)
def test_roles_from_other_tags(description, metadata, role):
    assert propose_roles((description, metadata)) == [role]


AGENT = {"has_agent": True}
DSC = ("ep2d_perf", {"frames": 60})


@pytest.mark.parametrize(
    ("study", "roles"),
    [
        ([("t1_mprage", AGENT)], ["ask"]),
        ([("t2_tse", AGENT), ("t1_mprage", AGENT), ("t1_mprage", AGENT)], ["t2", "ask", "ask"]),
        (["t1_se", "t2_tse", ("t1_mprage", AGENT)], ["t1", "t2", "t1ce"]),
        ([("t1_se", AGENT), ("t1_se_KM", AGENT), ("t1_mprage", AGENT)], ["t1", "t1ce", "t1ce"]),
        (["t1_mprage", "t1_se_KM"], ["ask", "t1ce"]),
        (["t1 axial", "T1 axial stealth-post"], ["t1", "t1ce"]),
        (["T1MPRAGE", "t1_mprage mit KM"], ["t1", "t1ce"]),
        ([("BRAVO", create_timings(8, 3, 450)), ("T1 +C", create_timings(8, 3, 450))], ["t1", "t1ce"]),
        (["t1_se nativ", "t1_mprage"], ["t1", "ask"]),
        (["Sag T1", "Ax T1 pre"], ["t1", "t1"]),
        (["t1_mprage", DSC, "t1_mprage"], ["t1", "dsc", "t1ce"]),
        (["FLAIR +C", "t1_mprage"], ["flair", "t1ce"]),
        (["t1_mprage", DSC], ["ask", "dsc"]),
        (["T1 +C", "t1_se", "T1 pre"], ["t1ce", "ask", "t1"]),
        (["T1 +C", ("t1_se", {"image_type": frozenset({"DERIVED"})})], ["t1ce", "ask"]),
    ],
)
def test_contrast_is_judged_by_the_whole_study_or_asked(study, roles):
    assert propose_roles(*study) == roles


@pytest.mark.parametrize(
    ("agent", "has_agent"), [("Gadovist", True), ("NONE", False), ("ohne KM", False), ("", False)]
)
def test_an_agent_tag_that_says_none_is_none(tmp_path, agent, has_agent):
    assert (
        read_series_metadata(write_series(tmp_path, depths=[0], ContrastBolusAgent=agent)[0]).has_agent
        == has_agent
    )


@pytest.mark.parametrize(
    "name", ["localizer", "AAHead_Scout_MPR_sag", "3-Plane Loc", "SURVEY", "ASSET Cal", "Locator"]
)
def test_localisers_are_left_out(name):
    assert "localiser" in get_unusable_reason(SeriesMetadata(description=name))
