"""Treatment response of one patient, and of a cohort."""
