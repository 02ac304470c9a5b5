"""`report.html`: one page that needs no network and runs no script."""

from typing import Any

import jinja2


def render_report(verb: str, run: dict[str, Any]) -> str:
    """`run` has the `settings`, `results` and `history` of a finished run, and its trainer's notes."""
    from hf_pairs.reports.plots import draw  # matplotlib is slow to import, and only the end of a run needs it

    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True, trim_blocks=True)
    environment.filters["number"] = lambda value: f"{value:.4g}" if isinstance(value, float) else value
    return environment.get_template("report.html.jinja").render(run, verb=verb, plots=draw(run))
