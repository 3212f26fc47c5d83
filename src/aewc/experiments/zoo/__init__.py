"""Labelled sets of benign and backdoored encoders, and detectors scored on them."""
