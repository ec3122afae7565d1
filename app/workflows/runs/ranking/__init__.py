"""The ranking of run groups, and the differences in their behaviour."""
