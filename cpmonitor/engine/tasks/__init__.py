"""The three tasks, which differ only in how they score an event and in what they emit."""
