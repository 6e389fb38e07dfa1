"""Every error that the package raises on purpose. Each message is one line that names the cause."""


class KppoError(Exception):
    """The root of the tree."""


class InputError(KppoError):
    """A setting, name or argument is wrong."""


class DataError(InputError):
    """A task's rows cannot be found or read."""


class RunFolderError(InputError):
    """The folder holds another run, or another process is using it."""


class ModelError(KppoError):
    """A model cannot answer, and asking again will not help."""


class TransientError(ModelError):
    """A call failed and may succeed later. A model raises this to have the call retried."""

    def __init__(self, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class MetricError(KppoError):
    """The caller's metric raised, or returned something other than a score from 0 to 1."""


class StorageError(KppoError):
    """The run folder cannot be written."""
