"""Errors, atomic file output, archives and streamed arrays. Depends only on NumPy."""
