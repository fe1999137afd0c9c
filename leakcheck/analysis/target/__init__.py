"""Features and row orders that leak the target."""
