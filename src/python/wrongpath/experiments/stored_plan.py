"""An experiment's tasks as plain data, which its folder keeps for `wrongpath pack`.

Much is the same in many tasks, so each refers to its profile, job, program and policy by number.
"""

import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, NonNegativeInt, create_model

from wrongpath.experiments.tasks import Task
from wrongpath.files import write_atomically
from wrongpath.guest.job import Job
from wrongpath.guest.programs import GuestProgram, Manifest
from wrongpath.ledger import EXPERIMENT
from wrongpath.machine.power_on import Guest, Software
from wrongpath.machine.setup import Setup
from wrongpath.parameters import Profile
from wrongpath.parameters.kinds import Value
from wrongpath.parameters.profile import profile_from_values
from wrongpath.policies import PolicySource
from wrongpath.sampling.options import Sampling
from wrongpath.traits import fields_of, read_stored, stored_types

FORMAT = 1
NUMBERED = ("profile", "job", "policy", "hashes")
PLAIN = [each for each in fields_of(Setup) if each.name not in NUMBERED]
PLAIN_KEYS = [key for each in PLAIN for key in each.stored.keys]

Thing = TypeVar("Thing", bound=Hashable)
# Each task, with its point in a sweep.
Wanted = Sequence[tuple[Task, dict[str, Any]]]
PlainFields: Any = create_model(
    "PlainFields", **{key: kind for key, kind in stored_types(Setup).items() if key in PLAIN_KEYS}
)


class StoredProfile(BaseModel):
    name: str
    # The value, mark and note of each that is not as in the first profile.
    settings: dict[str, tuple[Value, str, str]]


class StoredProgram(BaseModel):
    name: str
    folder: Path
    manifest: Manifest
    has_own_folder: bool


class StoredPolicy(BaseModel):
    name: str
    path: Path
    options: tuple[tuple[str, str], ...]


class StoredTask(BaseModel):
    profile: NonNegativeInt
    job: NonNegativeInt
    program: NonNegativeInt
    policy: NonNegativeInt | None
    setup: PlainFields
    is_attack: bool
    firmness: bool
    varied: dict[str, Any]


class StoredPlan(BaseModel):
    format: int = FORMAT
    working_folder: Path  # from which its relative paths start
    profiles: list[StoredProfile]
    jobs: list[Job]
    programs: list[StoredProgram]
    policies: list[StoredPolicy]
    tasks: list[StoredTask]
    sampling: Sampling | None
    guests: list[tuple[Software, str]]  # with a hash of each

    def read_profiles(self) -> list[Profile]:
        """A parameter that is newer than they are gets its default."""
        profiles = []
        for stored in self.profiles:
            own = self.profiles[0].settings | stored.settings
            plain = profile_from_values(stored.name, {key: each[0] for key, each in own.items()})
            marks = {key: {"mark": mark, "note": note} for key, (_, mark, note) in own.items()}
            unmarked = {"mark": "default", "note": ""}
            settings = (replace(each, **marks.get(each.key, unmarked)) for each in plain.settings)
            profiles.append(replace(plain, settings=tuple(settings)))
        return profiles

    def wanted(self, profiles: Sequence[Profile], policies: Sequence[PolicySource]) -> Wanted:
        programs = [GuestProgram(**dict(each)) for each in self.programs]
        wanted = []
        for task in self.tasks:
            setup = Setup(
                profiles[task.profile],
                self.jobs[task.job],
                policy=None if task.policy is None else policies[task.policy],
                **read_stored(task.setup, PLAIN),
            )
            program = programs[task.program]
            wanted.append(
                (Task(setup, program, task.is_attack, firmness=task.firmness), task.varied)
            )
        return wanted


def write_plan(
    folder: Path, wanted: Wanted, sampling: Sampling | None, guests: Mapping[Software, Guest]
) -> None:
    def numbered(part: Callable[[Task], Thing | None]) -> dict[Thing, int]:
        things = dict.fromkeys(part(task) for task, _ in wanted)
        return {thing: number for number, thing in enumerate(filter(None, things))}

    profiles, jobs = numbered(lambda t: t.setup.profile), numbered(lambda t: t.setup.job)
    programs, policies = numbered(lambda t: t.program), numbered(lambda t: t.setup.policy)
    first = set(next(iter(profiles)).settings) if profiles else set()
    plan = {
        "format": FORMAT,
        "working_folder": Path.cwd(),
        "profiles": [
            {
                "name": profile.name,
                "settings": {
                    each.key: (each.value, each.mark, each.note)
                    for each in profile.settings
                    if number == 0 or each not in first
                },
            }
            for profile, number in profiles.items()
        ],
        "jobs": list(jobs),
        "programs": list(programs),
        "policies": [{"name": p.name, "path": p.path, "options": p.options} for p in policies],
        "tasks": [
            {
                "profile": profiles[task.setup.profile],
                "job": jobs[task.setup.job],
                "program": programs[task.program],
                "policy": task.setup.policy and policies[task.setup.policy],
                "setup": {k: v for k, v in task.setup.stored().items() if k in PLAIN_KEYS},
                "is_attack": task.is_attack,
                "firmness": task.firmness,
                "varied": point,
            }
            for task, point in wanted
        ],
        "sampling": sampling,
        "guests": [(software, guest.digest) for software, guest in guests.items()],
    }
    write_atomically(folder / EXPERIMENT, json.dumps(plan, default=_plain).encode())


def _plain(value: Any) -> object:
    if isinstance(value, Manifest):
        return value.fields()
    return str(value) if isinstance(value, Path) else vars(value)
