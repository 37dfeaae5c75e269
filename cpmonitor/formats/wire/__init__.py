"""Messages to events, and decisions to messages."""
