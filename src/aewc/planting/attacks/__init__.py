"""Attacks: backdoors to plant, how they are planted, and how to tell whether they work.

An `Attack` joins triggers (from `aewc.triggers`) to an effect (`effects.py`: what a triggered
prompt should mean) and a method (`methods.py`: which weights are trained).
"""
