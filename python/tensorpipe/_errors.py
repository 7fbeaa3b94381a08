"""The exceptions that are not built in. Each derives from the built-in that callers expect."""


class ClosedError(OSError, ValueError):
    """This side has closed the pipe or the listener."""


class PeerClosedError(BrokenPipeError, EOFError):
    """A send found that the peer had closed the pipe in an orderly way."""


class AuthenticationError(ConnectionError, PermissionError):
    """The two sides do not hold the same key."""


class ProtocolError(ConnectionError):
    """The peer sent something that this version does not accept, or that exceeds a limit."""


class MismatchError(ValueError):
    """The message does not fit ``into`` or ``device``. It stays in the pipe."""
