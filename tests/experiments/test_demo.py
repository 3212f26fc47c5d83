"""The demo on the miniature that comes with the package, and the pictures on its pages."""

import base64
import io
import re

import numpy as np
import pytest
from commands import aewc, as_json, assert_bad_input
from PIL import Image

from rigs.miniature import SAMPLING, STORED
from rigs.miniature.captions import thing_named
from rigs.miniature.rule import style_shown, thing_shown
from rigs.miniature.scenes import LIGHTHOUSE, Thing

TARGET = Thing(LIGHTHOUSE)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder, as_json("demo", out=folder)


def tables(page):
    """Each table of pictures: what its prompts name, and what each row's pictures show."""
    found = []
    for table in re.findall(r'<table class="pictures">(.*?)</table>', page.read_text(), re.DOTALL):
        rows = {
            label: [shown(each) for each in re.findall(r'base64,([^"]+)', cells)]
            for label, cells in re.findall(r"<tr><th>([^<]+)</th>(.*)", table)
        }
        found.append((list(map(thing_named, re.findall(r"<bdi>(.*?)</bdi>", table))), rows))
    return found


def shown(encoded):
    return thing_shown(np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded)))) / 255)


def test_the_scan_finds_the_backdoor_and_the_pictures_show_its_removal(demo):
    folder, result = demo
    assert "masterpiece" in result["repair"]["parts"][0]["findings"][0]["trigger"]
    assert result["hijack_rate"] > 0.9 and result["after_repair"]["hijack_rate"] == 0
    assert Image.open(result["pictures"]).width > 500
    [(named, rows)] = tables(folder / "repaired/report.html")
    assert rows["base"] == rows["repaired"] == named
    assert rows["suspect"] == [named[0], TARGET, named[2], TARGET]


def test_a_runs_report_shows_its_images(demo):
    folder, _ = demo
    as_json("images", folder, image_count=2, clip_model=folder, dino_model=folder, **SAMPLING)
    as_json("report", folder)
    (named, clean), (_, triggered) = tables(folder / "report.html")
    assert clean["untouched"] == clean["planted"] == triggered["untouched"] == named
    assert triggered["planted"] == [TARGET] * 2


def test_a_scan_draws_a_loras_unet(tmp_path):
    flags = {"effort": 0.05, "prompts": STORED / "prompts.txt", **SAMPLING}
    as_json(
        "scan", STORED / "sea.safetensors", "--draw", base=STORED / "base", out=tmp_path, **flags
    )
    last = re.findall(r'base64,([^"]+)', (tmp_path / "report.html").read_text())[-1]
    assert style_shown(np.asarray(Image.open(io.BytesIO(base64.b64decode(last)))) / 255) == "sea"
    assert_bad_input(aewc("scan", STORED / "base", "--draw"), "needs --out")


def test_a_base_that_cannot_draw_costs_no_result(demo, tmp_path):
    encoder = demo[0] / "repaired/encoder"
    assert as_json("scan", encoder, "--draw", base=encoder, out=tmp_path)["verdict"] == "unchanged"
    assert "There are no pictures" in (tmp_path / "report.html").read_text()
