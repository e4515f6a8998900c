"""Searching for good settings with Optuna. Each trial is a run, in a process of its own."""
