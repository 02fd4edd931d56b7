"""The one way in which this package says no."""


class CannotRunError(Exception):
    """The hardware cannot do this. The message says why."""
