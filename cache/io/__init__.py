"""Atomic writes, checksums, chunked arrays and ids."""
