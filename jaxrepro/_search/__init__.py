"""The search for interval ends and suprema: a state machine that never sees the model.

`machine` asks for candidates and is told their evaluations, which `evaluator` computes. It works
in sweeps. `starts` proposes points, `least_squares` fits each to the observed release on a few
seeds, `local_search` refines the promising fits with the exact kernel, and `stopping` decides
whether to sweep again. Any heuristic is allowed here, because only the kernel decides membership.
"""
