"""What a run is asked for: the trainer file, and the flags that are laid over it."""
