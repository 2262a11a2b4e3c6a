"""Defines what the runtime raises and warns."""


class Error(RuntimeError):
    """This is the base of every error of setuptools-clkernels. Its text is meant for people."""


class BundleError(Error):
    """A bundle is missing, damaged, or of a newer format."""


class SourceError(Error):
    """Kernel files can't be read, or can't be put together."""


class MissError(Error):
    """No binary fits, and CLKERNELS_LOAD=binary forbids a build from source."""


class UsageError(Error, ValueError):
    """An argument or an environment variable is wrong."""


class DamagedBinaryWarning(UserWarning):
    """A binary failed its checksum and was not used."""


class CacheFull(Error):
    """The disk of the driver's cache is full. A build from source would need it too, or abort."""


class Refused(Exception):
    """A binary could not be loaded, so the next best is tried. Callers never see this."""


class Miss(Exception):
    """No binary can be used. Its arguments are a `Code`, and the facts that explain.py words."""
