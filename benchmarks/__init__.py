"""Each feature beside its baseline."""
