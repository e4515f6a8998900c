"""What earlier releases and `mlagents-learn` have stored, converted when it is opened."""
