"""A run's report, as one HTML page that needs no network and runs no script."""

from base64 import b64encode
from collections import Counter
from dataclasses import asdict
from functools import cache
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from ..result import Result, ScoredRow
from . import page_costs, page_curves, page_numbers
from .page_notes import outline
from .verdict import Scale, counted, finding, verdict

_FOLDER = "page_templates"


def render_report(result: Result) -> str:
    scale = Scale.of(result)
    return _template().render(
        result=result,
        scale=scale,
        finding=finding(result),
        verdict=verdict(result),
        ruler=page_curves.ruler(result.test),
        charts=page_curves.charts(result, scale),
        outline=outline(result.notes),
        fixed=[row for row in result.test_rows if row.final.score > row.initial.score],
        broken=[row for row in result.test_rows if row.final.score < row.initial.score],
        unchanged=Counter(map(_is_right, filter(_is_unchanged, result.test_rows))),
        bills=page_costs.bills(result.tokens),
        total_cost=page_costs.total([result.tokens.task.cost, result.tokens.optimizer.cost]),
        settings=_settings(result),
    )


def _is_unchanged(row: ScoredRow) -> bool:
    return row.final.score == row.initial.score


def _is_right(row: ScoredRow) -> bool:
    return row.final.score == 1


def _settings(result: Result) -> dict[str, object]:
    settings = {
        **vars(result.settings),
        "templates": ", ".join(result.settings.templates) or "built in",
        **asdict(result.budget),
    }
    del settings["method_options"]
    options = {f"{name} (option)": value for name, value in result.settings.method_options.items()}
    return {**settings, **options}


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader(__package__, _FOLDER),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        counted=counted,
        compact=page_numbers.compact,
        dollars=page_numbers.dollars,
        duration=page_numbers.duration,
        percent=page_numbers.percent,
        whole=page_numbers.whole,
    )
    style = (files(__package__) / _FOLDER / "page.css").read_text(encoding="utf-8")
    environment.globals.update(style=style, style_hash=b64encode(sha256(style.encode()).digest()).decode())
    return environment.get_template("page.html")
