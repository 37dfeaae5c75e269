"""Fits that even out the error rate along features, and how events pass through them."""
