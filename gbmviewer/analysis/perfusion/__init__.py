"""Blood volume and curve shape from dynamic susceptibility contrast (DSC)."""
