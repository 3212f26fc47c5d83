"""The public verbs. Nothing is imported here, so that `prompts` loads without torch."""
