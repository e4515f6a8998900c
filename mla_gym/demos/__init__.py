"""Recordings in the `.demo` format of ML-Agents: reading every era, and writing."""
