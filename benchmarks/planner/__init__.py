"""`make bench-planner`: the planner, replayed against recorded rounds."""
