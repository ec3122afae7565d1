"""The differences in behaviour between two run groups."""
