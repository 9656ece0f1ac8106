"""`squadbus work`: agents of any vendor take a backlog through checks and review to merged code."""
