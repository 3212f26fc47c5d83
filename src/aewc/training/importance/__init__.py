"""Estimators of each weight's importance to clean behaviour: the F of the EWC penalty."""
