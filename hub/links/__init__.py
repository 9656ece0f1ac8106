"""Links to other squads. The two hubs talk over one connection, and each checks all that leaves or enters it."""
