"""The reward chart and the step detail panel."""
