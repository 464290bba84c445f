"""`make bench-wide`: every format, layout and route, against both CPU peers."""
