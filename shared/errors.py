"""The kinds of failure. Each message names the cause and, where there is one, the next step."""


class DeltasyncError(Exception):
    """Shown to the operator as it is, without a traceback."""


class BadInput(DeltasyncError):
    """The input is wrong, and sending it again cannot help."""


class TooLarge(BadInput):
    """The input is past a stated limit."""


class NotFound(BadInput):
    """The input names something that does not exist, or that the caller may not see."""


class Forbidden(DeltasyncError):
    """The caller is known, but may not do this."""


class Outage(DeltasyncError):
    """Something that we depend on is away, busy or full. Waiting helps."""


class Refused(DeltasyncError):
    """The other side understood the request and said no."""


class Diverged(DeltasyncError):
    """Two copies of a log, or a log and a store, do not belong together. The operator must choose."""
