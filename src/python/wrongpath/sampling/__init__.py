"""SimPoint: estimating a long run from a few of its intervals."""
