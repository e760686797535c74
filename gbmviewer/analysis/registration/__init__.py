"""Image registration: rigid motion, EPI distortion, and resampling of images, masks and MRSI."""
