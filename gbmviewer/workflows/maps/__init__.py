"""Quantitative maps from raw diffusion, perfusion and spectroscopy."""
