"""The teaching labs: starting one, checking it, and marking a class."""
