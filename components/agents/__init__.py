"""Tables and cards that describe agents."""
