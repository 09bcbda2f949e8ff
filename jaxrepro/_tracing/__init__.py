"""Conversion of users' functions into programs. The only importer of `jax.extend`."""
