"""A check returns what it found to be in order, raises one of these, or raises an error for a fault."""


class Unwise(Exception):
    """It works, and should be changed."""


class Skipped(Exception):
    """It is not set up, or an earlier fault keeps it from being tried."""
