"""Create, read and delete each kind of durable record."""
