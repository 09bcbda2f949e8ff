"""Difficult models, a brute-force oracle, and the check of the search against its stored points."""
