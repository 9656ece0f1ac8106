"""Small pieces that every other folder uses. They know nothing of squads."""
