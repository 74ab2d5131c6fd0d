"""The journal: all that happened in a run, from which it can be judged again without hardware."""
