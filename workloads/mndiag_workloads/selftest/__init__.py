"""`mndiag selftest`: the GPU code on one GPU, shared by two processes."""
