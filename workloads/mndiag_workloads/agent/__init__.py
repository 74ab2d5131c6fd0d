"""The process that the head starts on each host. It lives as long as its session."""
