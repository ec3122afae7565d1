"""Base types and helpers that all other packages share."""
