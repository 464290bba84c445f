"""The process that holds a model and runs its engine."""
