"""What the hosts have, and whether a run can go ahead on it. Pure."""
