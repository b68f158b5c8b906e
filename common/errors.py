"""How a script ends other than well: with a refusal in one line, or with a missed target."""

MISSED_STATUS = 3  # all was written, but a target was missed; 1 and 2 are refusals


class BadInput(ValueError):
    """Something the user can put right. The message names the file, the value and the cause."""
