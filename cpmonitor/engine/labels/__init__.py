"""Labels that come late, and whether they are a fair sample."""
