"""The `squadbus` command."""
