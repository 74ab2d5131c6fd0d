"""The application: from options to a request, and from a request to a run folder and its Result."""
