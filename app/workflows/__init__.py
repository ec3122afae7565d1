"""The use cases, shared by the pages, the command line and the Python API."""
