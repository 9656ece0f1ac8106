"""Tells a person who is away what needs them, through Apprise."""
