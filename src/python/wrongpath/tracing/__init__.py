"""Looking inside a run: the story of a leak, audits, and traces for other tools."""
