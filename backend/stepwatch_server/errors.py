"""Failures that a caller can act on. The API gives each kind its own status."""


class StepwatchError(Exception):
    """The message is written for the user."""


class InvalidInput(StepwatchError):
    pass


class NotFound(StepwatchError):
    pass


class Conflict(StepwatchError):
    pass


class Gone(StepwatchError):
    """The run was deleted under this sender, which should stop sending."""


class TooLarge(StepwatchError):
    pass


class Busy(StepwatchError):
    """The server has too much in hand. Nothing was stored; the same request will work later."""


class Unavailable(StepwatchError):
    """The database cannot be reached or written. The same request will work later."""
