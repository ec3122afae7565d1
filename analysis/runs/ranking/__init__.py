"""The comparison of run groups by their scores (Agarwal et al., 2021)."""
