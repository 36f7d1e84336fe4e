"""Exception and warning classes."""


class MultimorbError(Exception):
    """Base class of the exceptions that multimorb defines."""


class InputError(MultimorbError, ValueError):
    """A file, table or argument is invalid. The message gives the location, cause and remedy.

    A message names a parameter in backticks, as `r2` or `build="GRCh37"`. The command line prints
    the corresponding option instead.

    Attributes
    ----------
    parameter
        Name of the parameter whose value is invalid or required, or None if there is no single one.
    """

    def __init__(self, message: str, parameter: str | None = None) -> None:
        super().__init__(message)
        self.parameter = parameter


class OutputError(MultimorbError):
    """An output directory or file cannot be written at the requested path."""


class ClusterError(MultimorbError):
    """A Dask cluster is unreachable, or cannot complete the job."""


class NotApplicableError(MultimorbError):
    """The data do not meet a method's requirements. The message states the requirement."""


class DataWarning(UserWarning):
    """The analysis completed, but its input has a problem that may affect the results."""
