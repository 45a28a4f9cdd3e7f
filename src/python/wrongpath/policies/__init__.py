"""Mitigations that users write. docs/policies.md is the manual."""

from wrongpath._engine import Domain, Entry, Key, Query
from wrongpath.policies.base import IBRS, INDIRECT, SSBD, STIBP, Policy, on
from wrongpath.policies.source import PolicyError, PolicySource, find_policy, policy_names

__all__ = [
    "IBRS",
    "INDIRECT",
    "SSBD",
    "STIBP",
    "Domain",
    "Entry",
    "Key",
    "Policy",
    "PolicyError",
    "PolicySource",
    "Query",
    "find_policy",
    "on",
    "policy_names",
]
