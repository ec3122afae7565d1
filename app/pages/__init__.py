"""The dashboard's pages, which contain only layouts and callbacks."""
