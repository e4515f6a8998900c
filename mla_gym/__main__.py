"""`python -m mla_gym` is the `mla-gym` command."""

from mla_gym.cli import main

main()
