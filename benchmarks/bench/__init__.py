"""`make bench`: servers compared over HTTP, in paired turns."""
