"""Users' columns, checked and laid out as a batch."""
