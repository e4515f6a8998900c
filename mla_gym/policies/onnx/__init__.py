"""Reading, repairing and running ML-Agents models, for `OnnxPolicy` and for the export."""
