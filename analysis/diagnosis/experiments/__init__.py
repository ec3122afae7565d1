"""The data types and statistics of the experiments that `diagnose` runs."""
