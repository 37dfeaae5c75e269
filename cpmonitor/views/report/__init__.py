"""One HTML file about a replay."""
