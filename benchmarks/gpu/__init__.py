"""`make bench-gpu`: both servers on one back end, checked and raced in stages, in one report."""
