"""Tells the story of one leaked byte."""

from pathlib import Path
from tempfile import TemporaryDirectory

from wrongpath.tracing.episodes import Search
from wrongpath.tracing.narration import Narrator
from wrongpath.tracing.obstacles import obstacle
from wrongpath.tracing.story import Story
from wrongpath.tracing.subject import Subject


def explain(subject: Subject, secret_symbol: str | None = None) -> Story:
    """Runs the control to its first leak, and then looks for that leak under the protections.

    The secret is the range that the program gives to wp_watch(), or else `secret_symbol`. With
    neither, any wrong path counts that fills a flushed line which the program then times.
    """
    setup, control = subject.planted(), subject.planted(subject.control)
    with TemporaryDirectory() as scratch:
        unprotected = subject.boot(control, Path(scratch, "control"))
        known, _ = Search(unprotected, secret_symbol).leak()
        leak, counterpart, simulation = known, None, unprotected
        if setup != control:
            simulation = subject.boot(setup, Path(scratch, "protected"))
            leak, counterpart = Search(simulation, secret_symbol).leak(
                known.visit if known else None
            )
        story = Story(name=subject.slug, title=subject.title, outcome="inconclusive", summary="")
        if leak:
            narrator = Narrator(leak)
            byte = narrator.secret_byte()
            story.outcome, story.steps, story.squash = "leaks", narrator.leak(), narrator.squash
            what = "A wrong path's load" if byte is None else f"The byte {byte:#04x}"
            story.summary = f"{what} leaks through the cache."
            return story
        subject.check_ending(simulation)
        if known and counterpart:
            story.steps, story.stopped_by = obstacle(counterpart, known)
            story.outcome, story.squash = "blocked", Narrator(counterpart).squash
            story.summary = f"Stopped by {story.stopped_by}. With all protection off, it leaks."
        elif known:
            story.summary = (
                "Nothing leaks, but the victim does not run as it does with all protection off."
            )
        else:
            story.summary = (
                "No wrong path reads the secret and fills a line that is then timed, "
                "with protection or without. `wrongpath audit` needs no attacker."
            )
        return story
