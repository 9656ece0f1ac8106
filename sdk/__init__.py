"""The squadbus SDK."""
