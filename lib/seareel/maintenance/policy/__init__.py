"""The retention policy, which frees space in the order in which it loses least."""
