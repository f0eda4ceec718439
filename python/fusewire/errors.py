"""The exceptions. A call that is refused has changed no memory."""


class Error(RuntimeError):
    """Any failure of Fusewire's."""


class InvalidError(Error, ValueError, TypeError):
    """A bad definition, option or argument."""


class UnsupportedError(InvalidError, NotImplementedError):
    """An op or a dtype that Fusewire lacks."""


class AliasError(Error):
    """A rejected hazard, two writes to one byte, or a write to read-only memory."""


class UnavailableError(Error):
    """The machine lacks a GPU, its driver, NVRTC or LLVM."""


class OutOfMemoryError(Error, MemoryError):
    """On the host or on the device."""


class FindingError(Error):
    """The simulator saw a kernel race or fault, or results differ from their reference."""


class OutOfRangeError(Error, IndexError):
    """An index was out of range. The call that met it ran to its end, and its updates landed."""


BY_STATUS = (  # fw_status
    Error,
    InvalidError,
    OutOfMemoryError,
    Error,
    AliasError,
    AliasError,
    UnavailableError,
    Error,
    FindingError,
    OutOfRangeError,
)
