"""DICOM: pydicom indexes headers, and dcm2niix assembles voxels."""
