"""Exact ranks among the newest scores."""
