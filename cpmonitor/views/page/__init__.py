"""The HTML page, live or in a file."""
