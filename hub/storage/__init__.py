"""Who stores what on the hub, how much they may, and what is deleted."""
