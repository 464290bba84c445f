"""`make bench-kernels`: forward passes timed inside one process, without a server."""
