"""The one error that a script reports in a line, without a traceback."""


class BadInput(ValueError):
    """Something the user can put right. The message names the file, the value and the cause."""
