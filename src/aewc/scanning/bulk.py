"""The `scan_all` verb: many suspects and folders, and the files that record their outcomes."""

import gc
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from aewc.core.errors import InputError, exit_status_of, explain
from aewc.core.progress import progress_bar
from aewc.corpus.gathering import gather_prompts
from aewc.reporting.pages import render_page
from aewc.reporting.pictures import Pictures
from aewc.scanning.bases import Base
from aewc.scanning.candidates import check_settings
from aewc.scanning.discovery import find_suspects
from aewc.scanning.results import FailedScan, Scan, Scans, meaning_of
from aewc.scanning.sarif import sarif_log
from aewc.scanning.scan import scan_with, sha256_of
from aewc.scanning.settings import ScanSettings
from aewc.store.drafts import MANIFEST, atomic_write
from aewc.store.output import OutputFolder, check_writable
from aewc.store.ownership import PAGE
from aewc.store.runs import write_json
from aewc.version import __version__
lazy from aewc.scanning.pictures import Model, draw_pictures, requests_for

RESULTS, UNFINISHED = "results.json", "unfinished.jsonl"


def scan_all(
    suspects: str | Path | Sequence[str | Path],
    base: str | Path | None = None,
    lora: str | Path | None = None,
    *,
    out: str | Path | None = None,
    sarif: str | Path | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Scans:
    """Scan each suspect, and each in a folder. One that fails gets an error, and stops no other."""
    chosen = ScanSettings.from_mapping(settings)
    chosen.require_page(out)
    names = [str(n) for n in ([suspects] if isinstance(suspects, str | Path) else suspects)]
    prompts = gather_prompts(chosen.prompts, chosen.column)
    check_settings(chosen, prompts)
    paths, skipped = find_suspects(names)
    sources = [*names, *(str(each) for each in (base, lora) if each), *chosen.prompts]
    if sarif:
        _check_sarif(Path(sarif), overwrite)
    results: list[Scan | FailedScan] = []
    with ExitStack() as stack:
        folder = out and OutputFolder(out, (RESULTS, PAGE), overwrite=overwrite, sources=sources)
        record = _journal(stack, stack.enter_context(folder), overwrite) if folder else None
        for result in _each_result(paths, base, lora, chosen, prompts):
            results.append(result)
            if record:
                record(result)
        scans = Scans(results=results, skipped=skipped)
        if folder:
            _write(
                folder,
                scans,
                chosen,
                _pictures(scans, lora, chosen, prompts) if chosen.draw else {},
            )
    if sarif:
        with atomic_write(Path(sarif)) as draft:
            draft.write_text(json.dumps(sarif_log(scans), indent=1), "utf-8")
    return scans


def _each_result(
    paths: list[str],
    base: str | Path | None,
    lora: str | Path | None,
    settings: ScanSettings,
    prompts: Sequence[str],
) -> Iterator[Scan | FailedScan]:
    open_base = cache(Base)
    if base:
        open_base(str(base), is_guessed=False, tokenizer=settings.tokenizer).checkpoint  # noqa: B018
    with ExitStack() as stack:
        # One suspect shows the bars of its own search.
        is_one = len(paths) == 1
        advance = None if is_one else stack.enter_context(progress_bar("Scanning", len(paths)))
        for path in paths:
            try:
                result: Scan | FailedScan = scan_with(
                    path, base, lora, settings, prompts, open_base
                )
            except Exception as error:
                result = FailedScan(
                    path=path,
                    sha256=sha256_of(path),
                    error=explain(error),
                    status=exit_status_of(error),
                )
            yield result
            if isinstance(result, Scan) and any(each.searched_in for each in result.encoders):
                gc.collect()  # a search's models are in cycles, and too few objects to set that off
            if advance:
                advance(1)


def _check_sarif(path: Path, overwrite: bool) -> None:
    if path.exists() and not (overwrite and path.suffix in (".sarif", ".json") and path.is_file()):
        raise InputError(
            f"{path} exists. Choose another --sarif, or --overwrite a .sarif or .json file."
        )
    check_writable(path.parent, ())


def _journal(
    stack: ExitStack, folder: OutputFolder, overwrite: bool
) -> Callable[[Scan | FailedScan], None]:
    """A function that saves one result at once, so that a kill loses none."""
    path = folder.path / UNFINISHED
    if path.exists() and path.stat().st_size and not overwrite:
        raise InputError(
            f"{path} holds the results of a scan that was cut short. "
            "Choose another --out, or pass --overwrite."
        )
    file = stack.enter_context(path.open("w", encoding="utf-8"))
    return lambda result: print(json.dumps(asdict(result)), file=file, flush=True)


def _pictures(
    scans: Scans, lora: str | Path | None, settings: ScanSettings, prompts: Sequence[str]
) -> dict[str, Pictures]:
    """Of one suspect or, among several, of those with a finding."""
    return {
        each.path: draw_pictures(
            each.base,
            {"suspect": Model(each.path, lora)},
            requests_for(each.findings or each.learned, prompts, settings.seed),
            settings,
        )
        for each in scans.results
        if isinstance(each, Scan) and (each.findings or len(scans.results) == 1)
    }


def _write(
    folder: OutputFolder, scans: Scans, settings: ScanSettings, pictures: dict[str, Pictures]
) -> None:
    page = render_page(
        "scan.html", scans=scans, meaning_of=meaning_of, settings=settings, pictures=pictures
    )
    with folder.draft() as draft:
        write_json(draft / RESULTS, asdict(scans), indent=1)
        (draft / PAGE).write_text(page, "utf-8")
        about = {"kind": "scan", "version": __version__, "settings": settings.to_mapping()}
        write_json(draft / MANIFEST, about, indent=1)
    (folder.path / UNFINISHED).unlink()
