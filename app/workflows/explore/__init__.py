"""Query, label and export the steps of an environment."""
