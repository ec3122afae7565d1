"""Functions that build components from stored data, shared by the pages, the report and the CLI."""
