"""The changes to an evaluation protocol, and the rules by which their effects are causes."""
