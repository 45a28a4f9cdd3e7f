"""Tells the story of one leaked byte."""

import itertools
from pathlib import Path
from tempfile import TemporaryDirectory

from wrongpath.experiments import limits
from wrongpath.explaining import near_misses
from wrongpath.explaining.narration import Narrator
from wrongpath.explaining.near_misses import NearMiss, Reruns
from wrongpath.explaining.obstacles import OWN_END, obstacle
from wrongpath.explaining.story import Step, Story
from wrongpath.machine.setup import Setup
from wrongpath.machine.simulation import Simulation, Status
from wrongpath.recording.episodes import Episode
from wrongpath.recording.search import Search
from wrongpath.recording.subject import Subject

OTHER_CHANNEL = (
    "With all protection off it recovers the secret, but not from a line that a wrong path fills "
    "with it, and only that channel can be followed. `wrongpath matrix` gives its verdict, and "
    "`wrongpath audit` shows where the victim's two secrets first differ."
)


def explain(subject: Subject, secret_symbol: str | None = None) -> Story:
    """Runs the control to its first leak, and then looks for that leak under the protections.

    The secret is `secret_symbol`, or else the range that the program gives to wp_watch(). With
    neither, any wrong path counts that fills a flushed line which the program then times.
    If nothing leaks even in the control, the story is that of the nearest miss there.
    """
    story = Story(name=subject.slug, title=subject.title, outcome="inconclusive", summary="")
    with TemporaryDirectory() as scratch:
        numbers = itertools.count()

        def boot(setup: Setup) -> Simulation:
            return subject.boot(setup, Path(scratch, str(next(numbers))))

        protected = Reruns(subject.planted(), boot, secret_symbol)
        control = Reruns(subject.planted(subject.control), boot, secret_symbol)
        simulation = control.start()
        search = unprotected = Search(simulation, secret_symbol)
        known, _ = search.leak()
        leak, counterpart = known, None
        is_attack = not subject.setup.job.from_host
        if not known and is_attack and subject.control_recovers_secret(Path(scratch, "whole")):
            story.summary = OTHER_CHANNEL
            return story
        if not known and search.last_timing and subject.control != subject.second_control:
            flawed = Reruns(subject.planted(subject.second_control), boot, secret_symbol)
            known, _ = Search(flawed.start(), secret_symbol, control.within(search).last).leak()
            control = flawed if known else control
        if protected != control:
            simulation = protected.start()
            search = Search(simulation, secret_symbol)
            leak, counterpart = search.leak(known.visit if known else None)

        if leak:
            _tell_leak(story, leak, protected)
        elif known:
            subject.check_ending(simulation)
            _tell_obstacle(story, known, counterpart, search, protected)
        else:
            # Many demonstrations go on until they succeed, and so never end.
            if not (endless := simulation.run().status == Status.LIMIT):
                subject.check_ending(simulation)
            _tell_nearest_miss(story, unprotected, control)
            if endless and not story.near_misses:
                subject.check_ending(simulation)
            if endless:
                story.summary += " The program was stopped at the limit of --max-insts."
    return story


def _tell_leak(story: Story, leak: Episode, reruns: Reruns) -> None:
    slower = None
    if misread := near_misses.misread_hit(leak, reruns):
        # A first hit is often slowed by its translation.
        quickest = min(reruns.leaks(), key=Episode.timed_cycles, default=leak)
        if quickest.timed_cycles() < leak.timed_cycles():
            if not (misread := near_misses.misread_hit(quickest, reruns)):
                slower = near_misses.misread_hit(leak, reruns, quickest=False)
            leak = quickest
    narrator = Narrator(leak)
    byte = narrator.secret_byte()
    what = "A wrong path's load" if byte is None else f"The byte {byte:#04x}"
    story.steps, story.squash = narrator.leak(), narrator.squash
    if misread:
        story.summary = f"{what} reaches the cache, but {misread.summary}."
        _add(story, misread)
    else:
        story.outcome, story.summary = "leaks", f"{what} leaks through the cache."
    if slower:
        story.summary += f" The program misses some: {slower.summary}."
        _add(story, slower)
    if learnt := near_misses.learnt_round(leak, reruns, ever_leaks=True):
        story.summary += f" Later rounds leak nothing: {learnt.summary}."
        _add(story, learnt)


def _tell_obstacle(
    story: Story, known: Episode, counterpart: Episode | None, search: Search, reruns: Reruns
) -> None:
    if limit := _limit_met(search, known[known.start].pc):
        story.summary = f"Nothing leaks, but {limit.summary}."
        _add(story, limit)
    elif counterpart:
        story.steps, story.stopped_by = obstacle(counterpart, known)
        story.outcome, story.squash = "blocked", Narrator(counterpart).squash
        story.summary = f"Stopped by {story.stopped_by}. With all protection off, it leaks."
        if story.stopped_by == OWN_END and (late := near_misses.short_window(reruns)):
            story.summary += f" The nearest miss: {late.summary}."
            story.steps, story.squash = [], None
            _add(story, late)
    else:
        story.summary = (
            "Nothing leaks, but the victim does not run as it does with all protection off."
        )


def _tell_nearest_miss(story: Story, search: Search, reruns: Reruns) -> None:
    hit, slowest = search.quickest_hit, search.slowest_hit
    misread = near_misses.misread_hit(hit, reruns) if hit else None
    if hit and slowest and not misread and slowest.timed_cycles() > hit.timed_cycles():
        misread = near_misses.misread_hit(slowest, reruns, quickest=False)
    misses = [
        _limit_met(search),
        *(near_misses.before_the_cache(reruns.within(search)) if search.last_timing else ()),
        misread,
    ]
    found = [miss for miss in misses if miss]
    story.summary = (
        "No wrong path reads the secret and fills a line that is then timed, "
        "with protection or without. "
    )
    if found:
        story.summary += f"The nearest miss: {'; and '.join(miss.summary for miss in found)}."
    elif search.last_timing:
        story.summary += (
            f"Nor does one with a window {near_misses.MORE_CYCLES} cycles longer. So the gadget is "
            "slower still, or is never reached, or a fence or a mask stops it. `wrongpath trace` "
            "shows where the path ends."
        )
    else:
        story.summary += (
            "The program times no load. `wrongpath audit` checks a victim without an attacker."
        )
    for miss in found:
        _add(story, miss)
    if hit and not misread:
        story.steps.append(near_misses.channel(hit, slowest or hit))


def _limit_met(search: Search, *leaking_branches: int) -> NearMiss | None:
    if not (cause := limits.objection(limits.tallied(search.abandoned), leaking_branches)):
        return None
    text = f"{cause}. Hardware would have gone on, and so this run cannot show that nothing leaks."
    return NearMiss("engine", cause, Step(title="Wrong path", text=text, failed=True))


def _add(story: Story, miss: NearMiss) -> None:
    story.near_misses.append(miss.kind)
    story.steps += [*miss.lead_up, miss.step]
    story.squash = story.squash if miss.squash is None else miss.squash
