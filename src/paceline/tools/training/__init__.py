"""`paceline train`. The modules that use torch are imported only once it is known to be there."""
