"""Work with whole runs: summing one up, comparing several, and searching for settings."""
