"""The key layouts of frameworks. Each `read_architecture` returns None for another framework's file."""
