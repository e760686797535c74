"""Peak heights, linewidths and abnormality indices from proton spectra."""
