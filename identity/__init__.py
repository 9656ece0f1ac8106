"""Names, keys and certificates. No network."""
