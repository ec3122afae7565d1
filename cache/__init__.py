"""Everything that reads or writes a workspace."""
