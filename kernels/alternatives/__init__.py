"""The array work behind the intervals that come from other papers."""
