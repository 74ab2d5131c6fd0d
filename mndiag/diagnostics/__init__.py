"""The diagnostics."""
