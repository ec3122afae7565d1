"""Charts and tables that compare agents."""
