"""The protocol that repro samples, comparators and users' procedures share."""
