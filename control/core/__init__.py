"""The rules and the state that they decide on. No network and no clock."""
