"""The groups of a monitor, each with its window, its partition and its alarm."""
