"""Choosing between runs by what they have stored, and between models by playing them."""
