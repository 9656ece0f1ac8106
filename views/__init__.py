"""What the terminal view and the web page share: the state, what needs a person, and the actions."""
