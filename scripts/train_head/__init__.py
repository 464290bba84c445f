"""Training the demo's head. It needs the `train` extra."""
