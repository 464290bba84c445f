"""Reading images and sounds, and keeping what the projector has made of them."""
