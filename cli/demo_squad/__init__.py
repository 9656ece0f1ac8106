"""The throw-away squad of `squadbus demo`: its stage, its scripted cast, and the story that they play."""
