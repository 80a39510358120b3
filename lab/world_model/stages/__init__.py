"""A round's stages, in order: rollouts, the vision, its latents, the memory and the controller."""
