"""A run's report, as one HTML page."""

from html import escape

from ..result import Result


def render_report(result: Result) -> str:
    return f'<!doctype html><meta charset="utf-8"><pre>{escape(result.prompt)}</pre>'
