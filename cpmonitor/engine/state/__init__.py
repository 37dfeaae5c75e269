"""A monitor's state as it is stored: its schema, and the way from each format to the next."""
