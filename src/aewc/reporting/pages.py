"""Rendering a page: one HTML file that loads nothing, runs no script and shows text as text."""

from base64 import b64encode
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from aewc.core.text import escape_unprintable
from aewc.store.ownership import PAGE_SIGNATURE
from aewc.version import __version__


def render_page(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("aewc.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: escape_unprintable(value) if type(value) is str else value,
    )
    environment.filters["base64"] = lambda content: Markup(b64encode(content).decode())
    signature = Markup(f'{PAGE_SIGNATURE} {__version__}">')
    return environment.get_template(template).render(signature=signature, **values)
