"""The `expert` verb: train a style LoRA on captioned images."""
