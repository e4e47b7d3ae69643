"""Saving fits and analyses, in a format that every later release reads."""

from jaxeb.storage.archive import load, save

__all__ = ["load", "save"]
