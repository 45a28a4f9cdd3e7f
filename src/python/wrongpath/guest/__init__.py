"""Building what the guest runs: its kernel, its programs and its root file system."""
