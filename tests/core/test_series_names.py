"""Names as sites and converters write them, with the role that a radiologist would read from them."""

import pytest

from gbmviewer.core.series_names import parse_series_name
from gbmviewer.io.dicom.series_metadata import SeriesMetadata
from gbmviewer.workflows.importing.contrast_phase import infer_contrast_phase
from gbmviewer.workflows.importing.dicom_roles import propose_role

NAMES = {
    "t1ce": "T1_postcontrast|T1_enhanced|T1_with_contrast|T1PostGd|t1gd|"
    "T1GAD|t1wce|cT1|T1CE|CE-T1|ceT1w|T1+C|"
    "T1_+C|T1 + Gd|T1+|T1_C|AxT1FSpost|3DT1postGad|mpragepost|postT1|T1 w/ contrast|T1 w contrast|T1 Gd-DTPA|"
    "T1 after Gd|T1 Dotarem|T1_gadobutrol|T1 ProHance|T1 mit KM|T1mitKM|T1 nach KM-Gabe|T1 avec injection|"
    "3D T1 GADO|T1 après gado|T1 con contraste|T1 con mdc|T1 dopo mdc|T1 pós-contraste|T1 com contraste|"
    "T1 met contrast|T1 z kontrastem|T1 med kontrast|T1 kontrastlı|T1增强|T1WI增强扫描|T1造影|T1 조영증강|"
    "Т1 с контрастом|T1 no FS Gd|T1 without fat sat +C|pre-op T1 contrast|postop_T1_gd|T1 CE(+)|"
    "t1 axial stealth-post : Processed_CaPTk|T1_post_Processed_CaPTk|AX T1 POST (processed)|ce-gad_T1w|"
    "MRI brain w/wo contrast T1 post|t1_vibe_dixon_post_W|t1_vibe_dixon_KM_in|T1 post fat sat|T1_post2|"
    "P7_pre_t1ce|WATER: Ax T1 IDEAL +C|T1 5 min post|T1 post contrast enhanced",
    "t1": "T1_without_contrast|T1_wo_contrast|T1_ohne_KM|T1ohneKM|T1_before_Gd|T1_noGd|T1noncontrast|t1n|"
    "T1_no_contrast|T1_non-enhanced|T1_unenhanced|T1 nonCE|T1 non contrast enhanced|T1PreGd|T1precontrast|"
    "preT1|T1 native|T1 sans gado|T1 sans injection|T1 sans produit de contraste|T1 avant gado|T1 s/c|"
    "T1 sin contraste|T1 senza mdc|T1 senza mezzo di contrasto|T1 sem contraste|T1 pré-contraste|"
    "T1 zonder contrast|T1 bez kontrastu|T1 utan kontrast|T1 kontrastsız|T1平扫|T1非增强|T1造影前|T1 조영전|"
    "Т1 без контраста|T1 Gd-|T1 C-|T1 Gd(-)|T1 -Gd|T1 contrast-free|T1 prior to Gadovist|ce-none_T1w|"
    "AX T1 PRE : Processed_CaPTk|postop T1 ohne KM|T1 w/o Gd",
    "unstated": "T1|T1w|t1_mprage_sag_p2_iso|T1 post-op|T1_postop|"
    "T1 preRT|T1 post processed|T1 presat|T1 FLAIR|"
    "Gadd_T1|T1 25 cm|T1 high contrast|MP2RAGE_UNI_Images|UNIT1|T1 post fossa|T1強調|desc-preproc_T1w|"
    "sub-01_ses-post_T1w|t1 axial: Processed_CaPTk|T1_brain_masked|T1 inversion recovery",
    "conflict": "T1 pre post|T1 w/wo contrast|T1 with and without Gd|T1-C|T1 mit und ohne KM",
    "flair": "FLAIR|t2f|T2FLAIR|AxT2Flair|FLAIR_post_Gd|t2_tirm_dark-fluid|set1_flair|"
    "Fluid attenuated inversion recovery",
    "t2": "T2|T2w|T2WI|t2_tse_tra|T2 fat sat",
    "adc": "ADC|dwi_adc|ADCmap|DWI_b1000_ADC",
    "fa": "FA|DTI_eddy_FA",
    "dwi": "DWI|DTI_30dir|弥散",
    "cbv": "rCBV|DSC_ap-rCBV",
    None: "FLAIR_ROI|T1_post_mask|t1_vibe_dixon_post_F|t1_vibe_dixon_post_opp|FAT: Ax T1 IDEAL +C|"
    "OutPhase: T1 Flex +C|T1 post fat only|mp2rage_KM_INV1|mp2rage_post_INV2|inv-1_MP2RAGE|mp2rage_T1_Images|"
    "part-phase_T1w|T1 post subtraction|T1map|DTI_eddy_MD|DSC_PSR|T2star|T1_pve_2|T1_T2|T10",
}


def classify_file_name(name):
    parsed = parse_series_name(name)
    return (
        {None: "unstated", "conflict": "conflict"}.get(parsed.phase, "t1")
        if parsed.role == "t1"
        else parsed.role
    )


def classify_description(description):
    metadata = SeriesMetadata(description=description)
    (proposal,) = infer_contrast_phase([(metadata, propose_role(metadata, 1))])
    return "ask" if proposal.ambiguity else proposal.role


@pytest.mark.parametrize(("role", "names"), NAMES.items(), ids=map(str, NAMES))
def test_a_file_name_and_a_description_get_the_same_role(role, names):
    names = names.split("|")
    assert {name: result for name in names if (result := classify_file_name(name)) != role} == {}
    expected = "ask" if role in ("unstated", "conflict") else role
    assert {name: result for name in names if (result := classify_description(name)) != expected} == {}


@pytest.mark.parametrize(
    "role", ["cbv_corrected", "dsc", "dsc_short", "cho", "cho_width", "mrsi", "peak_time"]
)
def test_a_map_is_known_by_the_name_under_which_it_is_written(role):
    assert classify_file_name(f"P7_{role}") == role
