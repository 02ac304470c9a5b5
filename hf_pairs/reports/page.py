"""`report.html`: one page that needs no network and runs no script."""

import jinja2

from hf_pairs.reports.run import EncoderEvidence, Run


def render_report(run: Run) -> str:
    """Return the HTML of the report on a finished training `run`."""
    from hf_pairs.reports.plots import draw  # matplotlib is slow to import, and only the end of a run needs it

    loader = jinja2.PackageLoader("hf_pairs.reports", "")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["number"] = _rounded
    return environment.get_template("report.html.jinja").render(
        settings=run.settings,
        results=run.results,
        evidence=run.evidence,
        is_encoder=isinstance(run.evidence, EncoderEvidence),
        plots=draw(run),
    )


def _rounded(value: object) -> object:
    return f"{value:.4g}" if isinstance(value, float) else value
