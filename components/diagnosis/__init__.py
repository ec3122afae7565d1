"""The components that display a diagnosis."""
