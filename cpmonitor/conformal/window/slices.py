"""The sizes, in scores, by which work on a long window is cut up. They decide the pauses, and never a result."""

SLICE = 1 << 15  # takes about 10 ms to score and index
AT_ONCE = 1 << 17  # a window with room for no more is built in one go
NEVER = 2**62
