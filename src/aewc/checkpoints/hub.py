"""Whether to ask the Hub for files, or only its cache on this machine."""

from functools import cache

_PATIENCE_SECONDS = 10


@cache
def hub_is_out_of_reach() -> bool:
    """Asked once: with no network, the Hub's client retries each absent file for 23 seconds."""
    from huggingface_hub import constants, get_session

    try:
        get_session().head(constants.ENDPOINT, timeout=_PATIENCE_SECONDS, follow_redirects=False)
    except Exception:  # the classes are those of whichever HTTP library the client uses
        return True
    return False
