"""`make bench-gpu`: both servers on one back end, checked and swept, in one report."""
