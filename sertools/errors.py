"""The exceptions that invalid input or a missing dependency raises. Each message names the value and the cause."""

import importlib
from types import ModuleType


class SertoolsError(Exception):
    """Base class. The command line and notebooks print these without a traceback."""

    def _render_traceback_(self) -> list[str]:
        """Make IPython display only the message."""
        return [f"{type(self).__name__}: {self}"]


class AudioError(SertoolsError):
    """A recording contains no usable audio."""


class CorpusError(SertoolsError):
    """A corpus or manifest cannot be read, or cannot support the experiment."""


class ModelError(SertoolsError):
    """A saved model or an encoder's weights cannot be used."""


class OutputError(SertoolsError):
    """A file cannot be written, or writing it would overwrite unrelated data."""


class SettingError(SertoolsError):
    """A notebook's setting has an invalid value."""


class SetupError(SertoolsError):
    """A required dependency is not installed."""


def import_optional(module_name: str, *, extra: str, needed_for: str) -> ModuleType:
    """Import an optional dependency.

    Parameters
    ----------
    module_name : str
    extra : str
        The extra of sertools that installs the module.
    needed_for : str
        The feature that requires the module, for the error message.

    Returns
    -------
    module

    Raises
    ------
    SetupError
        If the module is not installed. The message gives the installation command.
    """
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise SetupError(
            f"{needed_for} needs {error.name}, which is not installed. "
            f'In the sertools directory, run: pip install ".[{extra}]"'
        ) from error
