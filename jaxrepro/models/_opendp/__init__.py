"""The adapter from OpenDP objects to models. Nothing else in the package imports OpenDP."""
