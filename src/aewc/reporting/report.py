"""The `report` verb: from a run's or a study's folder to a page, tables and figures."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from aewc.core.errors import InputError
from aewc.reporting.hypotheses import HypothesisVerdict, judge
from aewc.reporting.overview import distinct_values, provenance
from aewc.reporting.pages import render_page
from aewc.reporting.part_tables import HeadlineTable, headline_table
from aewc.reporting.results import StoredResults, check_folder, read_results
from aewc.reporting.sections import Section, build_sections
from aewc.reporting.stats import MIN_SEEDS
from aewc.store.drafts import MANIFEST, atomic_write
from aewc.store.ownership import PAGE, PAGE_SIGNATURE, REPORT_FILES
from aewc.store.runs import read_json, write_json

_FACTS = {
    "Model": "model",
    "Seeds": "seed",
    "Steps": "steps",
    "Batch": "batch_size",
    "Learning rate": "lr",
    "Readout": "readout",
}


@dataclass(frozen=True, kw_only=True)
class Report:
    """What `report` wrote, with its headline figures and its verdicts on the hypotheses."""

    path: str  # of the page
    files: list[str]  # the tables and figures
    runs: int  # that it covers
    missing: int  # runs that are listed, and unfinished or failed
    verdicts: list[HypothesisVerdict]
    tables: list[HeadlineTable]  # one for each part of a study


def report(folder: str | Path, *, overwrite: bool = False) -> Report:
    """Write `folder`/report.html, and the tables and figures in `folder`/report/.

    An earlier report is replaced. `overwrite` also allows a report.html that aewc did not write.
    """
    folder = Path(folder)
    check_folder(folder)
    with _report_lock(folder, overwrite=overwrite):
        results = read_results(folder)
        verdicts = judge(results.parts)
        sections = build_sections(results, verdicts)
        files = {name: content for section in sections for name, content in section.files().items()}
        _write_report(folder, _render_page(folder.resolve().name, results, sections), files)
    return Report(
        path=str(folder / PAGE),
        files=[str(folder / REPORT_FILES / name) for name in sorted(files)],
        runs=len(results.runs),
        missing=results.missing,
        verdicts=verdicts,
        tables=[headline_table(part) for part in results.parts if part.groups and results.is_study],
    )


def _render_page(name: str, results: StoredResults, sections: list[Section]) -> str:
    runs = results.runs
    backdoors = {
        (backdoor["trigger"], backdoor["target"]): None
        for run in runs
        for backdoor in run.manifest["measures"]["backdoors"]
    }
    return render_page(
        "page.html",
        name=name,
        results=results,
        sections=sections,
        facts={title: distinct_values(runs, "settings", key) for title, key in _FACTS.items()},
        backdoors=list(backdoors),
        provenance=provenance(runs),
        fewest_seeds=MIN_SEEDS,
    )


@contextmanager
def _report_lock(folder: Path, *, overwrite: bool) -> Iterator[None]:
    """Lock the report. Read the runs inside this too, so that the last one written is newest."""
    page = folder / PAGE
    if page.exists() and not overwrite and PAGE_SIGNATURE.encode() not in page.read_bytes():
        raise InputError(f"{page} exists, and aewc did not write it. Move it, or pass --overwrite.")
    try:
        (folder / REPORT_FILES).mkdir(exist_ok=True)
        lock = FileLock(folder / REPORT_FILES / ".lock").acquire()
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder / REPORT_FILES}: {error.strerror}. "
            "Report on a copy of the folder."
        ) from error
    with lock:
        yield


def _write_report(folder: Path, page: str, files: Mapping[str, bytes]) -> None:
    """Write each file atomically, and remove the last report's stale files. A user's own stay."""
    manifest = folder / REPORT_FILES / MANIFEST
    earlier = read_json(manifest)["files"] if manifest.exists() else []
    contents = {folder / REPORT_FILES / name: content for name, content in files.items()}
    for path, content in (contents | {folder / PAGE: page.encode()}).items():
        with atomic_write(path) as draft:
            draft.write_bytes(content)
    for path in (folder / REPORT_FILES).iterdir():
        # A draft is named by 32 hex digits, and outlives its writer only in a kill.
        if (path.name in earlier and path.name not in files) or path.match(f".{'[0-9a-f]' * 32}.*"):
            path.unlink()
    with atomic_write(manifest) as draft:
        write_json(draft, {"kind": "report", "files": sorted(files)}, indent=1)
