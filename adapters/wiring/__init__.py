"""Adding squadbus to the configuration of a vendor CLI, and taking it out again."""
