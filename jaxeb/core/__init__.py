"""Checks of input, statuses and printing, which every other part uses."""
