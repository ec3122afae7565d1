"""The charts and tables of training runs."""
