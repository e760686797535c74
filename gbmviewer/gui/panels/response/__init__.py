"""The Response panel: ADC histograms, response criteria, and the classifier."""
