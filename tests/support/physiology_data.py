"""Readers of the public spectra and curves, most of which are in no format that the product takes."""

import numpy as np
import pandas as pd
from scipy.io import loadmat

from gbmviewer.core.fids import Fids
from gbmviewer.core.grid import Grid
from gbmviewer.core.visit import Scan
from gbmviewer.core.volume import Volume
from gbmviewer.io.images import read_scan
from tests.support.real_data import DATA

PHYSIOLOGY_DIRECTORY = DATA / "physiology"
BRAINS = ("svs_brain_3t/sub-01_PRESS_35_act.sdat", "svs_siemens_formats/SVS_30.rda")
PHANTOM = "svs_te135_phantom/svs_135_WS.SDAT"
TUMOURS = ("svs_tumourlike_1p5t/real_mb.dpt", "svs_tumourlike_1p5t/unknown.dpt")


def read_single_voxel(name):
    if not name.endswith(".dpt"):
        return read_scan(PHYSIOLOGY_DIRECTORY / name).stored.fids
    signal = np.loadtxt(PHYSIOLOGY_DIRECTORY / name, skiprows=8) @ (1, 1j)
    # The files state no echo time; their macromolecules show that it was short.
    return Fids(signal[None, None, None], 1e-3, 63.684, 30)


def read_oryx_mrsi():
    """Return FIDs rebuilt from LCModel's real spectra, and its Cho/NAA where both have a %SD ≤ 10."""
    archive = np.load(PHYSIOLOGY_DIRECTORY / "mrsi3d_oryx" / "spectra_from_coord.npz")
    ppm = 4.65 - np.fft.fftfreq(2048, 5e-4) / 127.767
    spectra = np.apply_along_axis(
        lambda row: np.interp(ppm, archive["ppm"][::-1], row[::-1]), 3, archive["data"]
    )
    signal = np.fft.ifft(spectra)[..., :1024] * np.r_[1, np.full(1023, 2)]
    ratio = np.full(signal.shape[:3], np.nan)
    for slice_index in range(3):
        table = pd.read_csv(
            PHYSIOLOGY_DIRECTORY / "mrsi3d_oryx" / f"lcmodel_slice{slice_index + 1}.csv",
            skipinitialspace=True,
        )
        table = table[(table["GPC+PCh %SD"] <= 10) & (table["NAA+NAAG %SD"] <= 10)]
        ratio[slice_index, table.Row - 1, table.Col - 1] = table["GPC+PCh"] / table["NAA+NAAG"]
    return Fids(signal, 5e-4, 127.767, 52), ratio


def create_dsc_scan(curves, echo_ms, frame_seconds):
    data = np.array(curves, np.float32)[:, None, None]
    volume = Volume(data, Grid(data.shape[:3], np.eye(4)), frame_seconds=frame_seconds)
    return Scan("dsc", volume, tags={"EchoTime": str(echo_ms)})


def read_tumour_echoes():
    """Return the short and the long echo, each as eight voxels of white matter and then one of tumour."""
    signals = loadmat(PHYSIOLOGY_DIRECTORY / "dsc_tumour_curves" / "data.mat")
    curves = np.array([signals["NAWM_SIt"]] * 8 + [signals["tumor_SIt"]])
    return create_dsc_scan(curves[:, 0], 2, 1.5), create_dsc_scan(curves[:, 1], 30, 1.5)


def read_osipi_curves():
    """Return seven curves with a CBV of 4, and seven with a CBV of 2 and the same transit times."""
    table = pd.read_csv(PHYSIOLOGY_DIRECTORY / "dsc_osipi_dro" / "dsc_data.csv")
    return create_dsc_scan(
        [1000 * np.exp(-3 * np.array(text.split(), float)) for text in table.C_tis], 30, 1.243
    )


def get_data_by_role(scans):
    return {scan.role: scan.stored.data for scan in scans}
