"""A model's files on the Hub. Only a 404 means that a file is absent; any other failure raises."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

lazy from huggingface_hub import (
    constants,
    errors,
    get_hf_file_metadata,
    get_session,
    hf_hub_download,
    hf_hub_url,
    list_repo_files,
)
lazy from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_stream_backoff

from aewc.core.errors import AccessRefused, AewcError

_TIMEOUT_SECONDS = 10


class RemoteFile(NamedTuple):
    """What the Hub says of a file. The `etag` of a large one is its SHA-256."""

    size: int | None
    etag: str | None


@cache
def hub_is_unreachable() -> bool:
    """Whether a request fails. Cached: offline, the Hub's client retries each file for 23 s."""
    try:
        get_session().head(constants.ENDPOINT, timeout=_TIMEOUT_SECONDS, follow_redirects=False)
    except Exception:  # the classes are those of whichever HTTP library the client uses
        return True
    return False


def download(repo: str, name: str) -> Path | None:
    """The file in the Hub's cache. With no network, None for one that is not there."""
    with _suppress_not_found(repo, name):
        return Path(hf_hub_download(repo, name, local_files_only=hub_is_unreachable()))
    return None


def list_files(repo: str) -> list[str]:

    with _suppress_not_found(repo, "the list of files"):
        return list_repo_files(repo)
    raise AewcError(f"The Hub did not list the files of {repo}. Download it, and give the folder.")


def file_info(repo: str, name: str) -> RemoteFile | None:

    with _suppress_not_found(repo, name):
        found = get_hf_file_metadata(hf_hub_url(repo, name))
        return RemoteFile(found.size, found.etag)
    return None


def read_range(repo: str, name: str, start: int, size: int) -> bytes:
    """Some bytes of a file, without the rest."""
    headers = build_hf_headers() | {"Range": f"bytes={start}-{start + size - 1}"}
    with (
        _suppress_not_found(repo, name),
        http_stream_backoff("GET", hf_hub_url(repo, name), headers=headers) as response,
    ):
        hf_raise_for_status(response)
        if response.status_code == 206:
            return response.read()
    whole = download(repo, name)  # a mirror may serve only whole files
    if whole is None:
        raise AewcError(f"{name} has gone from {repo} on the Hub. Try again.")
    with whole.open("rb") as file:
        file.seek(start)
        return file.read(size)


@contextmanager
def _suppress_not_found(repo: str, name: str) -> Iterator[None]:
    """Swallows the errors that mean "there is no such file", and raises ours for all others."""
    try:
        yield
    except errors.HFValidationError:
        return
    except (errors.EntryNotFoundError, errors.HfHubHTTPError) as error:
        answer = error if isinstance(error, errors.HfHubHTTPError) else error.__cause__
        status = getattr(getattr(answer, "response", None), "status_code", None)
        if isinstance(answer, errors.GatedRepoError) or status == 403:
            raise AccessRefused(
                f"The Hub refuses access to {repo}. If it is gated, accept its licence on its page "
                "and run `hf auth login`."
            ) from error
        # The Hub answers 401 for a repository that does not exist.
        is_unanswered = isinstance(error, errors.LocalEntryNotFoundError)
        is_absent = isinstance(error, errors.EntryNotFoundError) and not is_unanswered
        if is_absent or status == 404 or isinstance(answer, errors.RepositoryNotFoundError):
            return
        if not hub_is_unreachable():
            cause = f"status {status}" if status else "no answer"
            raise AewcError(
                f"The Hub did not give {name} of {repo} ({cause}). Try again."
            ) from error
