"""A place in the user's program."""

from dataclasses import dataclass, field
from enum import IntEnum


class SiteKind(IntEnum):
    UNKNOWN = 0
    OPERATOR = 1  # the outermost operator: the one that the program called
    SPAN = 2  # an annotation, or a span of a framework or of the runtime
    FRAME = 3  # a line of Python
    BETWEEN = 4  # Python that is known only by the calls before and after it
    MODULE = 5  # the call of an `nn.Module`


@dataclass(frozen=True, order=True)
class Site:
    kind: SiteKind
    name: str  # of the operator, span, function or module; for BETWEEN, the two calls
    file: str = ""
    line: int = 0  # 0 where only the function is known
    checksum: int = field(default=0, compare=False)  # of a sampled line's text

    @property
    def is_python(self) -> bool:
        """Whether it is plain Python, outside any operator or annotation."""
        return self.kind in (SiteKind.FRAME, SiteKind.BETWEEN)

    def __str__(self) -> str:
        """The site as tables show it. A frame is written as torch's profiler writes it."""
        if self.kind == SiteKind.FRAME:
            return f"{self.file}({self.line}): {self.name}" if self.line else f"{self.file}: {self.name}"
        return f"between {self.name}" if self.kind == SiteKind.BETWEEN else self.name


NO_SITE = Site(SiteKind.UNKNOWN, "")
COMPILATION = Site(SiteKind.SPAN, "compilation")  # all that torch.compile does to make a graph
