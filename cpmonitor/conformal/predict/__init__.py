"""Flags, prediction sets and intervals from a window, and the steering of their level.

Rules:
- Rows are taken in order. A row may ask for a prediction, bring a label, or both; the prediction comes first.
- A label is judged against the result as it was issued. The row of a late label comes with that result filled in.
- While a rule steers, its tracker sees each result of the window, and may put its own in that place: see `tracking`.
- Each kernel returns the first row that it has not done, which is short of `stop` if the window is cramped.
"""
