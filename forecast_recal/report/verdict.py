"""What a report opens with: four questions on a forecast, and the first line that follows from them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from forecast_recal.core.verification.serial import FEWEST_TIMES
from forecast_recal.labelled.attributes import is_recalibrated
from forecast_recal.report.findings import Findings
from forecast_recal.report.text import amount_text, change_text, counted, event_text, listed, share_text
from forecast_recal.verification.caveats import in_sample
from forecast_recal.verification.events import Event
from forecast_recal.verification.histograms import nominal_coverage
from forecast_recal.verification.questions import INTERVAL, Change, Occasions, Promise

YES, PROBABLY, NO, UNKNOWN = "Yes", "It seems so", "No", "Not known"
# A record seldom holds enough floods for a test. So the first line names such faults even without one.
_MUCH_WORSE = 0.25  # for an event, the highest values or the unscaled error
_MUCH_OFF = 4  # tolerances, as where a 99% quantile is passed in 7% of cases


class Answer(NamedTuple):
    """To one question."""

    question: str
    word: str  # one of the four, or empty where the question does not arise
    evidence: str
    fault: str = ""  # what the first line says of the forecast, such as "is worse for most series"
    advice: str = ""

    @property
    def reply(self) -> str:
        return f"{self.word}." if self.word else ""


class Verdict(NamedTuple):
    """All that the page says in the box of one forecast."""

    kind: Literal["better", "worse", "mixed", "unknown", "alone"]
    headline: str
    answers: list[Answer]
    advice: str

    @classmethod
    def of(cls, findings: Findings, name: str) -> "Verdict":
        """That of the reference has only the questions that need no other forecast."""
        answers = [on_probabilities(findings, name)]
        answers += [_on_event(findings, name, each) for each in findings.named_events]
        if name == findings.reference:
            error = amount_text(findings.overall[name].own, None if findings.is_scaled else findings.units)
            headline = f"“{name}” has a mean {findings.error_name} of {error}{_but(answers)}."
            return cls("mixed" if _but(answers) else "alone", headline, answers, _advice(answers))
        answers = [_on_overall(findings, name), _on_series(findings, name), *answers]
        answers.append(_on_extremes(findings, name, lowest=False))
        if findings.below:
            answers.append(_on_extremes(findings, name, lowest=True))
        return cls._compared(findings, name, answers)

    @classmethod
    def _compared(cls, findings: Findings, name: str, answers: list[Answer]) -> "Verdict":
        new, old, best = f"“{name}”", f"“{findings.reference}”", findings.ranked[0]
        overall, by_series = answers[0].word, answers[1].word
        is_higher = findings.overall[name].relative > 0
        if overall == NO or (is_higher and by_series == NO):
            is_few = overall != NO and findings.record.times < FEWEST_TIMES
            return cls("worse", f"Worse{' on these dates' * is_few}: do not use {new}.", answers, "")
        advice = _advice(answers)
        if overall == YES and _but(answers):
            if _but(answers) == _but(answers[2:3]):  # Only its probabilities are at fault.
                advice = f"Prefer it to {old}, but allow for that fault. {advice}".strip()
            return cls("mixed", f"Mixed: {new} is better overall{_but(answers)}.", answers, advice)
        if overall == YES:
            choice = f"use {new}" if name == best else f"{new} beats {old}, though “{best}” ranks first"
            return cls("better", f"Better: {choice}.", answers, advice)
        if in_sample(name, findings.record.found[name]):
            advice = "Test it on dates that it was not trained on."
        elif findings.overall[name].relative and not _but(answers):
            advice = "Test it on more dates."
        doubt = f"Not known, and {new} may be worse" if is_higher else f"Not known whether {new} is better"
        faults = f" {new}{_but(answers).removeprefix(', but')}." if _but(answers) else ""
        return cls("unknown", f"{doubt}: keep {old} for now.{faults}", answers, advice)

    def text(self) -> str:
        """The words of its box on the page."""
        lines = [" ".join(filter(None, (each.question, each.reply, each.evidence))) for each in self.answers]
        return "\n".join([self.headline, *lines, *([f"What to do: {self.advice}"] if self.advice else [])])


def _but(answers: Sequence[Answer]) -> str:
    faults = [each.fault for each in answers if each.fault]
    return f", but {listed(faults)}" if faults else ""


def _advice(answers: Sequence[Answer]) -> str:
    return " ".join(each.advice for each in answers if each.advice)


def _word(change: Change) -> str:
    return YES if change.upper < 0 else NO if change.lower > 0 else UNKNOWN


def _against(change: Change, other: str) -> str:
    """Such as "12.0% lower than that of “raw” (95% range: 8.9% to 15.1% lower)"."""
    if not change.relative:
        return f"the same as that of {other}"
    if np.isinf(change.relative):
        return f"above that of {other}, which is zero"
    text = f"{change_text(change.relative)} than that of {other}"
    if np.isnan(change.lower):
        return f"{text}, with too few dates for a test"
    lower, upper = change_text(max(change.lower, -1)), change_text(change.upper)
    if change.upper < 0:
        lower, upper = upper, lower
    start = lower if _word(change) == UNKNOWN else lower.split()[0]
    return f"{text} ({change.confidence:.0%} range: {start} to {upper})"


def _on_overall(findings: Findings, name: str) -> Answer:
    change, old = findings.overall[name], f"“{findings.reference}”"
    in_units = findings.record.overall(name, in_units=True) if findings.is_scaled else change
    amounts = " against ".join(amount_text(each, findings.units) for each in (in_units.own, in_units.base))
    evidence = f"Its {findings.error_name} is {_against(change, old)}"
    evidence += f". Unscaled, it is {amounts}." if findings.is_scaled else f", at {amounts}."
    word, advice = _word(change), ""
    if word == YES and in_sample(name, findings.record.found[name]):
        word, evidence = UNKNOWN, f"{evidence} Scores on its training dates flatter it."
    if word == YES and (leads := findings.worse_leads(name)):
        evidence, advice = f"{evidence} It is clearly worse at {leads}.", f"Keep {old} at those leads."
    is_costly = word == YES and _word(in_units) == NO and in_units.relative > _MUCH_WORSE
    fault = "has a much higher unscaled error" * is_costly
    return Answer("Is it better overall?", word, evidence, fault, advice)


def _on_series(findings: Findings, name: str) -> Answer:
    record, noun = findings.record, findings.noun
    question = f"Is it better for most {noun}?"
    if record.series == 1:
        return Answer(question, "", "There is only one.")
    gains = record.gains(name).values
    better, worse, unchanged = (int(each.sum()) for each in (gains > 0, gains < 0, gains == 0))
    evidence = (
        f"Of {record.series:,} {noun}: {better:,} better, {worse:,} worse, "
        f"{unchanged:,} unchanged and {np.isnan(gains).sum():,} not judged."
    )
    if not (changed := better + worse):
        return Answer(question, "", evidence)
    lower, upper = record.better_series(name)
    ends = dict.fromkeys(f"{each:,.0f}" for each in (np.floor(lower), np.ceil(upper)))
    if record.times < FEWEST_TIMES:
        evidence += f" That rests on only {counted(record.times, 'issue time')}, so other dates may differ."
    else:
        evidence += f" On other dates, expect {' to '.join(ends)} to be better (95% range)."
    if upper >= changed / 2:
        return Answer(question, YES if lower > changed / 2 else UNKNOWN, evidence)
    which = f"most {noun}" if 2 * worse > record.series else f"most of the {noun} that changed"
    return Answer(question, NO, evidence, f"is worse for {which}")


def on_probabilities(findings: Findings, name: str) -> Answer:
    question, pairs = "Can its probabilities be taken at their word?", findings.record.found[name]
    if not nominal_coverage(pairs, INTERVAL):
        return Answer(question, "", "It states no central interval, as with one member.")
    inside, under, over = promises = list(findings.record.intervals(name))
    checked = {"interval": inside, "lower tail": under, "upper tail": over}
    held = _came(inside, " of the observations", "99% range: ")
    evidence = (
        f"Its {share_text(inside.stated)} interval held {held}. "
        f"They fell under its {share_text(under.stated)} quantile in {_came(under, ' of cases')}, "
        f"and passed its {share_text(1 - over.stated)} quantile in {_came(over)}."
    )
    if findings.is_often_zero:
        promises += (chances := findings.record.chances_above_zero(name))
        checked["chance of zero"] = worst = max(chances, key=lambda each: (each.is_broken, each.fault))
        evidence += f" Its {_stated(worst)} chances of more than zero came true in {_came(worst)}."
    if broken := [words for words, own in checked.items() if own.is_broken]:
        advice = "" if is_recalibrated(pairs.members) else "Recalibrate it with “fit”, if not yet done."
        fault = f"misstates its {listed(broken)}"
        return Answer(question, NO, f"It {fault}. {evidence}", fault, advice)
    if findings.by_period and (stale := findings.by_period.staleness(name)):
        advice = "Fit it on recent runs, or with the option “adaptive”."
        return Answer(question, NO, f"{stale} {evidence}", "has lately had too narrow an interval", advice)
    if np.isnan(inside.lower):
        return Answer(question, UNKNOWN, f"There are too few issue times for a test. {evidence}")
    if suspect := [words for words, own in checked.items() if own.fault > _MUCH_OFF]:
        return Answer(question, UNKNOWN, evidence, f"may badly misstate its {listed(suspect)}")
    if all(each.fault <= 1 for each in promises):
        return Answer(question, YES if all(each.is_kept for each in promises) else PROBABLY, evidence)
    return Answer(question, UNKNOWN, evidence)


def _stated(promise: Promise) -> str:
    return " to ".join(dict.fromkeys(map(share_text, (promise.least, promise.most))))


def _came(promise: Promise, of: str = "", title: str = "") -> str:
    """Such as "57% (51% to 63%)"."""
    if np.isnan(promise.lower):
        return f"{share_text(promise.observed)}{of}"
    ends = f"{share_text(promise.lower)} to {share_text(promise.upper)}"
    return f"{share_text(promise.observed)}{of} ({title}{ends})"


def _on_event(findings: Findings, name: str, event: Event) -> Answer:
    found, old = findings.record.at_event(name, event), f"“{findings.reference}”"
    values = f"values {event_text(event, findings.units)}"
    assert found.against_base_rate is not None
    assert found.chance is not None
    changes = {"the base rate": found.against_base_rate}
    if name != findings.reference:
        changes = {old: found.against_reference, **changes}
    question = f"Is it better {'than the base rate ' * (name == findings.reference)}for {values}?"
    chance, side = found.chance, "too often" if found.side > 0 else "too seldom"
    evidence = f"{_number(found)} That is {share_text(chance.observed)}, and it expected {_stated(chance)}."
    if np.isnan(found.against_base_rate.lower) and chance.is_broken and chance.fault > _MUCH_OFF:
        return Answer(question, NO, evidence, f"warns {side} of {values}")
    if not found.events:
        return Answer(question, UNKNOWN, evidence)
    evidence += f" So it {'warns' if found.is_side_clear else 'may warn'} {side}." * abs(found.side)
    scores = ", and ".join(_against(own, other) for other, own in changes.items())
    evidence += f" Its Brier score is {scores}."
    words = {other: _word(own) for other, own in changes.items()}
    if words["the base rate"] == NO:
        fault = f"is worse than the base rate for {values}"
        return Answer(question, NO, evidence, fault, f"Do not use it to warn of {values}.")
    if NO in words.values():
        return Answer(question, NO, evidence, f"is worse for {values}", f"Keep {old} for {values}.")
    doubt = f"may be much worse for {values}" * all(each.relative > _MUCH_WORSE for each in changes.values())
    return Answer(question, UNKNOWN if UNKNOWN in words.values() else YES, evidence, doubt)


def _on_extremes(findings: Findings, name: str, *, lowest: bool) -> Answer:
    found, old = findings.record.at_extremes(name, lowest=lowest), f"“{findings.reference}”"
    values = "the lowest values" if lowest else "the highest values"
    question, change = f"Is it better for {values}?", found.against_reference
    if not found.events:
        return Answer(question, "", "The record is too short or too even to mark any.")
    verb = "forecasts" if found.is_side_clear else "may forecast"
    side = f" It {verb} them too {'low' if (found.side < 0) != lowest else 'high'}." * abs(found.side)
    evidence = f"{_number(found)}{side} Its error for them is {_against(change, old)}."
    if _word(change) == NO:
        return Answer(question, NO, evidence, f"is worse for {values}", f"Keep {old} for {values}.")
    doubt = f"may be much worse for {values}" if change.relative > _MUCH_WORSE else ""
    return Answer(question, _word(change), evidence, doubt)


def _number(found: Occasions) -> str:
    cases, times = counted(found.events, "case"), counted(found.times, "issue time")
    return f"They came in {cases}, from {times}." if found.events else "There were none."
