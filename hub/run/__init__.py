"""Finding, configuring and keeping track of the hub's processes."""
