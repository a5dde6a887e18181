"""Errors that the user can fix."""


class FarpointError(ValueError):
    """An invalid setting, input or environment. The message names the value and the remedy."""


class FatalJobError(FarpointError):
    """A failure of a Flink worker that a restart does not fix.

    It reaches the client as text in a Java stack trace, where `CODE` identifies it.
    """

    CODE = "[FARPOINT_FATAL]"

    def __str__(self) -> str:
        return f"{self.CODE} {super().__str__()}"
