"""What learners learn from: played and recorded steps, as tables and in batches."""
