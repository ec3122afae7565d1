"""The critical step: the last step at which another action avoids a failure."""
