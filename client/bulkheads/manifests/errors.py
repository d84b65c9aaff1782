"""How reading manifests fails."""


class ManifestError(ValueError):
    """`problems` has a line for each file or document that is wrong."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class TooLargeError(ManifestError):
    """The input has passed a limit on its size, so no more of it is read."""
