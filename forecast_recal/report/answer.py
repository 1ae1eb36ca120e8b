"""What a report opens with: whether to use a forecast, and what to do about its faults."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

RECALIBRATE = "Recalibrate it on recent runs, or with the option “adaptive”."
_MOST_ACTIONS = 3


class Finding(NamedTuple):
    """What was found, and what the reader should do about it, if anything."""

    text: str
    action: str = ""


class Verdict(NamedTuple):
    """Whether to use a forecast. One that is not compared with another is "alone"."""

    kind: Literal["better", "worse", "unknown", "alone"]
    headline: str
    evidence: str


class Answer(NamedTuple):
    """All that the page says in words on one forecast."""

    verdict: Verdict
    actions: dict[str, list[str]]  # each with the findings that call for it
    others: list[str]  # the remaining findings

    @classmethod
    def of(cls, verdict: Verdict, findings: Iterable[Finding]) -> "Answer":
        """The findings come with the most urgent first."""
        actions: dict[str, list[str]] = {}
        others = []
        for text, action in findings:
            has_room = action in actions or len(actions) < _MOST_ACTIONS
            if action and has_room:
                actions.setdefault(action, []).append(text)
            else:
                others.append(text)
        return cls(verdict, actions, others)

    def text(self) -> str:
        """The words of its box on the page."""
        lines = [self.verdict.headline, self.verdict.evidence]
        for number, (action, reasons) in enumerate(self.actions.items(), 1):
            lines.append(" ".join([f"{number}.", action, *reasons]))
        return "\n".join(lines)
