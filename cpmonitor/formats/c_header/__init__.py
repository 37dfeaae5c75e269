"""A frozen anomaly monitor as one C header."""
