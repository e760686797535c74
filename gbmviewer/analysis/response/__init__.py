"""Treatment response: ADC histograms, the response criteria, and classifiers."""
