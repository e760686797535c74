"""Registration within a visit, between visits and between files, and the transformation of ROIs."""
