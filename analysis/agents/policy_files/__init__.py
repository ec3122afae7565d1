"""The steps that all policy files other than SB3 zips share, from discovery to a stored graph."""
