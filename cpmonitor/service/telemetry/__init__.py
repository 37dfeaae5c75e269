"""What the daemon tells of itself: metrics, its HTTP port and its log."""
