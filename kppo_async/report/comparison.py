"""Rebuilds a suite's tables and figures from its run folders alone."""

from pathlib import Path

from .comparison_folder import is_suite

__all__ = ["is_suite", "write_comparison"]


PAGE = "comparison.md"


def write_comparison(out: str | Path) -> Path:
    return Path(out) / PAGE
