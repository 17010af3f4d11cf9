"""The two ways in which a command ends without success."""


class InputError(Exception):
    """Bad input, or nothing fits. The message names the place and what to do. Exit status 2."""


class CheckError(Exception):
    """The hardware failed a check: a mismatch, a stall, a budget. Exit status 1."""


def system_message(error: OSError) -> str:
    """What the system refused, without Python's error number."""
    if not error.strerror:
        return str(error)
    return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
