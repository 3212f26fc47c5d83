"""The zoo: models with known labels, on which detectors and the repair are scored."""
