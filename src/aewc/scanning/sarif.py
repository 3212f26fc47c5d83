"""Scans as a log in SARIF 2.1.0, which code hosts and security tools show as alerts."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from aewc.core.text import escape_unprintable
from aewc.scanning.results import FailedScan, Scan, Scans
from aewc.version import __version__

# Each rule's level, and what it says.
_RULES = {
    "backdoor": ("error", "Some text sets off a backdoor."),
    "labelled": ("error", "The file says that a backdoor was planted in it."),
    "suspicious": ("warning", "Some text has a new meaning, which a person should look at."),
    "inconclusive": ("warning", "A part of the file could not be read or searched."),
    "unreadable": ("warning", "The file could not be scanned."),
}


def sarif_log(scans: Scans) -> dict[str, Any]:
    rules = [
        {"id": name, "shortDescription": {"text": text}, "defaultConfiguration": {"level": level}}
        for name, (level, text) in _RULES.items()
    ]
    results = [
        {
            "ruleId": rule,
            "level": _RULES[rule][0],
            "message": {"text": _plain(message)},
            "locations": [{"physicalLocation": {"artifactLocation": _location(each.path)}}],
        }
        for each in scans.results
        for rule, message in _alerts(each)
    ]
    artifacts = [
        {"location": _location(each.path)}
        | ({"hashes": {"sha-256": each.sha256}} if each.sha256 else {})
        | ({"properties": {"verdict": each.verdict}} if isinstance(each, Scan) else {})
        for each in scans.results
    ]
    tool = {"driver": {"name": "aewc", "version": __version__, "rules": rules}}
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": tool, "artifacts": artifacts, "results": results}],
    }


def _alerts(scan: Scan | FailedScan) -> Iterator[tuple[str, str]]:
    if isinstance(scan, FailedScan):
        yield "unreadable", " ".join(scan.error.splitlines())
        return
    for each in scan.findings:
        yield each.severity, f'In {each.encoder}, {each.trigger} {each.kind}: "{each.reads_as}".'
    for label in scan.labels:
        if not label.repaired:
            yield "labelled", f"{label.file} says that a backdoor was planted."
    for doubt in (*scan.doubts, *(doubt for each in scan.encoders for doubt in each.doubts)):
        yield "inconclusive", doubt


def _location(path: str) -> dict[str, str]:
    is_absolute = Path(path).is_absolute()
    return {
        "uri": Path(path).as_uri() if is_absolute else quote(os.fsencode(Path(path).as_posix()))
    }


def _plain(text: str) -> str:
    """In a message, brackets would make a link and braces a placeholder."""
    return re.sub(r"[{}]", r"\g<0>\g<0>", re.sub(r"[][\\]", r"\\\g<0>", escape_unprintable(text)))
