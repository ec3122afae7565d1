"""The episode file format, with its readers, writers and index."""
