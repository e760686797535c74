"""ADC and FA from diffusion-weighted images."""
