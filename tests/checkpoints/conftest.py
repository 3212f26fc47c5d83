from functools import cache

import pytest


@pytest.fixture(scope="session")
def pipeline_folder(tmp_path_factory):
    """Tests share it: copy it to change it."""
    import torch
    from tiny_pipelines import save_tiny_pipeline

    @cache
    def folder(family, dtype="float32"):
        return save_tiny_pipeline(family, tmp_path_factory.mktemp(family), getattr(torch, dtype))

    return folder
