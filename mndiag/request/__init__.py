"""From arguments and files to a validated Request. Nothing here contacts a host."""
