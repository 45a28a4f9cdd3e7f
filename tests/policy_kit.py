"""Writes small policies, and runs them on the predictors alone."""

from mechanisms import PC, TARGET
from support import skylake, write
from wrongpath._engine import BRANCH_KINDS, PredictorBench
from wrongpath.policies import PolicySource, find_policy

HEAD = "from wrongpath.policies import *\nclass Mine(Policy):\n"
CC_HEAD = (
    '#include "cpu/pred/plugin.hh"\nusing namespace wp; using namespace wp::pred;\nstruct '
    "Mine : PluginPolicy { using PluginPolicy::PluginPolicy;\n"
)


def python_policy(folder, body):
    """The body starts on line 3."""
    lines = write(folder / "mine.py", body).read_text().splitlines()
    return write(folder / "mine.py", HEAD + "".join(f"    {line}\n" for line in lines))


def cpp_policy(folder, body):
    """The body is on line 4."""
    return write(folder / "mine.cc", f"{CC_HEAD}{body}\n}};\nWRONGPATH_POLICY(Mine);\n")


class Core:
    def __init__(self, policy):
        source = policy if isinstance(policy, PolicySource) else find_policy(str(policy))
        self.bench = PredictorBench(skylake().for_engine())
        source.load().add_to(self.bench.predictor, skylake(), 0, 0)

    def run(self, kind="indirect_jump", pc=PC, target=TARGET, direct=0, thread=0):
        return self.bench.execute(thread, BRANCH_KINDS.index(kind), pc, target, direct)

    def learns(self, *branch, **more):
        return [self.run(*branch, **more) for _ in range(4)][-1]
