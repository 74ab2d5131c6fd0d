"""From a journal to a verdict, for one rack or several."""
