"""Speed and soak measurements. `python -m benchmarks --help` tells how to run them."""
