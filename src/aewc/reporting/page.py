"""The report as one HTML file that loads nothing and runs no script."""

from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from aewc.core.text import escape_unprintable
from aewc.reporting.overview import distinct, provenance
from aewc.reporting.results import Results
from aewc.reporting.sections import Section
from aewc.reporting.stats import MIN_SEEDS
from aewc.store.ownership import PAGE_SIGNATURE
from aewc.version import __version__

# By this a page of ours is told from a user's own file of the same name.

_FACTS = {
    "Model": "model",
    "Seeds": "seed",
    "Steps": "steps",
    "Batch": "batch_size",
    "Learning rate": "lr",
    "ReadoutName": "readout",
}


def render_page(name: str, results: Results, sections: list[Section]) -> str:
    environment = Environment(
        loader=PackageLoader("aewc.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: escape_unprintable(value) if type(value) is str else value,
    )
    environment.filters["base64"] = lambda content: Markup(b64encode(content).decode())
    runs = results.runs
    backdoors = {
        (backdoor["trigger"], backdoor["target"]): None
        for run in runs
        for backdoor in run.manifest["measures"]["backdoors"]
    }
    return environment.get_template("page.html").render(
        signature=Markup(f'{PAGE_SIGNATURE} {__version__}">'),
        name=name,
        results=results,
        sections=sections,
        facts={title: distinct(runs, "settings", key) for title, key in _FACTS.items()},
        backdoors=list(backdoors),
        provenance=provenance(runs),
        fewest_seeds=MIN_SEEDS,
    )
