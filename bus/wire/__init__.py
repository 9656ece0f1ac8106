"""What travels on the bus: frames, subjects and their bodies."""
