"""Why a game may not be learned: statistics of its play, and the findings that follow from them."""
