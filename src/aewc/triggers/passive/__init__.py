"""The English passive: recognising one, and writing one from an active sentence."""
