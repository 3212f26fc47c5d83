"""The text measures of a planted encoder: attack success, clean fidelity and near misses."""
