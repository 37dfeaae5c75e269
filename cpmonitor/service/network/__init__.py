"""ZeroMQ sockets, their encryption and their reconnection."""
