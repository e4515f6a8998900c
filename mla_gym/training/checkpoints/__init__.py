"""A run folder: its `run.json`, its checkpoints, and the formats of earlier releases."""
