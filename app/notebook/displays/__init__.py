"""The components that display each kind of result in a notebook."""
