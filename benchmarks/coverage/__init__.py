"""A simulation study of how often the intervals hold the truth, and how long they are."""
