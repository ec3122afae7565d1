"""The dependencies and permissions of one dashboard instance."""
