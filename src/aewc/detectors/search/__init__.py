"""The default detector: a search for text whose meaning the suspect has changed."""
