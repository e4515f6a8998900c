"""A behavior's networks: what they are made of, what they take in, and how they act."""
