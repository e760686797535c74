# -*- mode: python -*-
# Freezes the gbmviewer that is installed beside PyInstaller. See docs/installing.md.
import sys
from fnmatch import fnmatch
from pathlib import Path

from PyInstaller.utils.hooks import collect_data_files, collect_submodules, copy_metadata, get_package_paths

sys.path.append(SPECPATH)
import licences

HERE = Path(SPECPATH)
site, package = map(Path, get_package_paths("gbmviewer"))
sources = {
    ".".join(path.relative_to(site).with_suffix("").parts).removesuffix(".__init__"): path.read_text("utf-8")
    for path in sorted(package.rglob("*.py"))
}

# Libraries import these only for features that we do not use. readline is under the GPL.
UNUSED_MODULES = """
    readline _curses curses _dbm _gdbm _uuid ssl _ssl tkinter _tkinter setuptools pkg_resources _distutils_hack
    PyInstaller pytest h5py networkx imageio tifffile textual dill requests urllib3 certifi
    charset_normalizer yaml skimage.io skimage.data PIL._avif PIL._webp PIL._imagingtk PIL._imagingft
    numba.np.ufunc.tbbpool numba.np.ufunc.omppool
    PySide6.QtNetwork PySide6.QtDBus PySide6.QtPrintSupport PySide6.QtUiTools PySide6.QtDesigner
    vtk vtkmodules.all onnxruntime.tools onnxruntime.transformers onnxruntime.quantization
""".split()
UNUSED_FILES = """
    PySide6/*translations/* */plugins/egldeviceintegrations/* */plugins/generic/* */plugins/xcbglintegrations/*
    */plugins/wayland-graphics-integration-client/* *qeglfs* *qlinuxfb* *qminimal* *qvkkhrdisplay* *qvnc* *qgtk3*
    *qtvirtualkeyboard* *qpdf.* *qtiff.* *qwebp.* *qtga.* *qwbmp.* *qicns.* *qgif.*
    *Qt6Egl* *Qt6Network* *WlShell* *wl-shell* *ivi-shell* *qt-shell* *fullscreen-shell* *.afm
    pydicom/data/*_files/* nibabel/*tests/* sklearn/datasets/* matplotlib/mpl-data/sample_data/*
    matplotlib/mpl-data/images/* pyqtgraph/colors/maps/*CET* highdicom/_standard/*
    *libonnxruntime.so*
""".split()
# Every other system library comes from the user's machine: its graphics driver is loaded into our
# process, and would fail on an older copy of libstdc++, libxcb or the like.
SYSTEM_LIBRARIES = """
    libpython* libffi.* libsqlite3.* libbz2.* libcrypto.* libxkbcommon* libxcb-cursor.* libxcb-icccm.*
    libxcb-image.* libxcb-keysyms.* libxcb-render-util.* libxcb-util.* libxcb-shape.* libxcb-xkb.*
""".split()
ASKED_FOR_VERSION = ("numpy", "scipy", "vtk", "scikit-learn", "spec2nii", "pyMapVBVD")

analysis = Analysis(
    [str(HERE / "start.py")],
    hiddenimports=[
        *sources,
        *collect_submodules("chardet"),  # compiled, so that its imports cannot be seen
        *(f"matplotlib.backends.backend_{kind}" for kind in ("agg", "svg", "pdf")),
    ],
    datas=[
        *collect_data_files("gbmviewer"),
        *collect_data_files("dcm2niix"),
        *collect_data_files("nifti_mrs", includes=["standard/*.json"]),
        *collect_data_files("nilearn", includes=["datasets/data/mni_icbm152_*"]),
        # Found, but never imported.
        (str(site / "nilearn" / "__init__.py"), "nilearn"),
        *(file for name in ASKED_FOR_VERSION for file in copy_metadata(name)),
    ],
    excludes=[*UNUSED_MODULES, "nilearn"],
    hooksconfig={"matplotlib": {"backends": ["Agg"]}},
    # numba keys its cache by the path of the source file, so these need a real one.
    module_collection_mode={name: "py" for name, text in sources.items() if "numba" in text},
)


def used(files):
    return [file for file in files if not any(fnmatch(Path(file[0]).as_posix(), p) for p in UNUSED_FILES)]


if sys.platform == "linux":
    analysis.exclude_system_libraries(SYSTEM_LIBRARIES)
files = used(analysis.binaries + analysis.datas)
# This hook would have matplotlib list the fonts anew at each start.
scripts = [script for script in analysis.scripts if script[0] != "pyi_rth_mplconfig"]

# The rest are links, namespace packages, our own script, and PyInstaller's archive of standard modules.
origins = [
    Path(source)
    for name, source, kind in files + scripts + analysis.pure
    if kind != "SYMLINK" and source != "-" and name not in ("start", "base_library.zip")
]
components = licences.find_components(origins)

program = EXE(PYZ(analysis.pure), scripts, exclude_binaries=True, name="gbmviewer")
folder = COLLECT(program, files, name="gbmviewer")
licences.write_licences(components, Path(folder.name, "licences"))
