"""Seareel's exception hierarchy. Each message is one line that names the input, the cause and the remedy."""


class SeareelError(Exception):
    """The base class of every exception that Seareel raises deliberately."""


class InputError(SeareelError):
    """An argument or a setting is invalid or missing."""


class SourceError(SeareelError):
    """One source file is unreadable or has no usable capture time. Other source files are not affected."""


class StoreError(SeareelError):
    """The store cannot be reached, read or written."""


class NoArchiveError(StoreError):
    """No archive exists at the location."""


class TierOfflineError(StoreError):
    """A storage tier cannot be reached, or cannot store what is written to it. Nothing is known to be lost."""

    def __init__(self, message: str, url: str = "") -> None:
        super().__init__(message)
        self.url = url


class DamageError(SeareelError):
    """Stored bytes are missing or fail their checksum."""


class JobError(SeareelError):
    """A MapReduce job ended before it was complete."""
