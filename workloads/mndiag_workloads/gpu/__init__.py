"""The GPU seam, and the CUDA back end behind it."""
