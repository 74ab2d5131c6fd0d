"""Rendering a Result. Pure."""
