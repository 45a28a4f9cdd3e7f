"""The story of a leak, or of what stopped it."""
