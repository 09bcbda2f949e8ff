"""The experiments of Awan and Wang (arXiv:2303.05328), beside their published results."""
