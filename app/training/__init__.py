"""The callback and wrappers for users' training scripts. They do not affect the training itself."""
