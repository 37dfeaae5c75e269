"""What a monitor tells of itself: counters, notices, snapshots and the verdict."""
