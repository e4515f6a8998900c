"""Events turned into transitions once, by the Roster, and each API as a thin view of them."""
