"""The two ways in which work fails. Both carry a message for the person on call."""


class TemporaryError(Exception):
    """Trying again may help."""


class PermanentError(Exception):
    """A person has to act, and the message says how."""


FORESEEN = (TemporaryError, PermanentError, OSError)  # their message will do; any other needs its traceback


class Cancelled(Exception):
    """The attempt was told to stop: no failure of the work itself."""
