"""Prints the check that `watchbill request` makes for --dry-run and --coerce."""

import shlex

from watchbill._results import RequestCheck
from watchbill.cli.output.nodes import template_summary
from watchbill.cli.output.text import remark, show, show_fields, show_json


def show_check(check: RequestCheck, *, as_json: bool) -> None:
    if as_json:
        show_json(check)
        return
    show_fields(
        {
            "feasibility": check.feasibility,
            "message": check.message,
            "queue": check.template.queue,
            **template_summary(check.template),
            "submit command": shlex.join(check.submit_command),
        }
    )
    if check.script:
        show(f"script:\n{check.script.rstrip()}")
    for warning in check.warnings:
        remark(f"Warning: {warning}")


def fitted_values(check: RequestCheck) -> dict[str, object]:
    """Prints what coercion changed, and returns the new values as options of a request."""
    for adjustment in check.adjustments:
        remark(f"Changed {adjustment.message}")
    return {each.field: getattr(check.template, each.field) for each in check.adjustments}
