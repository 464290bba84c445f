"""The process that speaks HTTP and looks after the workers. It never loads weights."""
