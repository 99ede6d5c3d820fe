"""The two ways in which work fails. Both carry a message for the person on call."""


class TemporaryError(Exception):
    """Trying again may help."""


class PermanentError(Exception):
    """A person has to act, and the message says how."""


class Cancelled(Exception):
    """The attempt was told to stop: no failure of the work itself."""
