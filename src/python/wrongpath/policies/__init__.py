"""Mitigations that users write. docs/policies.md is the manual."""

from wrongpath._engine import (
    BRANCHES,
    FAULTS,
    LOADS,
    STORES,
    BranchOutcome,
    Domain,
    Entry,
    Key,
    MemoryAccess,
    Query,
    SavedDirections,
)
from wrongpath.policies.base import IBRS, INDIRECT, SSBD, STIBP, Policy, on
from wrongpath.policies.source import PolicyError, PolicySource, find_policy, policy_names

__all__ = [
    "BRANCHES",
    "FAULTS",
    "IBRS",
    "INDIRECT",
    "LOADS",
    "SSBD",
    "STIBP",
    "STORES",
    "BranchOutcome",
    "Domain",
    "Entry",
    "Key",
    "MemoryAccess",
    "Policy",
    "PolicyError",
    "PolicySource",
    "Query",
    "SavedDirections",
    "find_policy",
    "on",
    "policy_names",
]
