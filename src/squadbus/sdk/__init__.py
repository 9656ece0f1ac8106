"""The SDK's parts. Programs import their names from `squadbus`."""
