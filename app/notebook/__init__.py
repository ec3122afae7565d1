"""Notebook support: the embedded dashboard, its selection, and the HTML display of results."""
