"""What a daemon keeps on disk: checkpoints, the journal and archives."""
