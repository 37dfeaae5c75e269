"""Files of events and of decisions, as people save them."""
