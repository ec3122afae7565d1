"""The reliance of a policy on the features of its observation."""
