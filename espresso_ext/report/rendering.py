"""Filling an HTML template of this folder. Each extends skeleton.html, and gives a page that needs no other file."""

from typing import Any


def render(template: str, values: dict[str, Any]) -> str:
    import jinja2

    from espresso_ext.report import plots

    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    return environment.get_template(template).render(values, plots=plots)
