"""The front's side of a worker process."""
