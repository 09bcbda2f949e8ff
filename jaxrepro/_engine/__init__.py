"""Pure, traceable JAX. Nothing here knows a particular model or touches configuration."""
