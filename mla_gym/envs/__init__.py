"""Events turned into transitions once, by `EnvCore`, and each API as a thin view of them."""
