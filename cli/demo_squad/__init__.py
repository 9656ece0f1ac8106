"""The throw-away squad of `squadbus demo`: its hub, its scripted agents, and the scenario that they run."""
