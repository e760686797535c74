"""Reading and writing ROI files. `formats` is the entry point; the others hold one format or step."""
