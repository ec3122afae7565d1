"""The embedding plot, its layers and its side panels."""
