"""Files: images, ROIs, tables, the project store, models and reports."""
