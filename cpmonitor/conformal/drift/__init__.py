"""Whether a stream of scores has changed."""
