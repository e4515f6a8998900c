"""Training a behavior with Stable-Baselines3, as `mla-gym train` does."""
