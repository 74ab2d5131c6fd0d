"""Reading what a host has, without changing it."""
