"""The labelled containers that stand for a dict, with reversed order and upper-case labels."""

import pandas as pd
import polars as pl


def change_labels(mapping):
    return {name.upper(): value for name, value in reversed(mapping.items())}


# Each holds one value for each label.
VECTORS = {
    "dict": dict,
    "Series": pd.Series,
    "pandas frame": lambda mapping: pd.DataFrame([mapping]),
    "Polars frame": lambda mapping: pl.DataFrame([mapping]),
}
# Each holds a (low, high) for each label.
RANGES = {
    "dict": dict,
    "Series": pd.Series,
    "pandas columns": pd.DataFrame,
    "pandas rows": lambda mapping: pd.DataFrame(mapping, index=["low", "high"]).T[["high", "low"]],
    "Polars columns": pl.DataFrame,
}
