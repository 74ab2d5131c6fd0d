"""The MPI process that drives one GPU."""
