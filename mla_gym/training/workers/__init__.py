"""Workers: they play the game with copies of the actors, and return trajectories."""
