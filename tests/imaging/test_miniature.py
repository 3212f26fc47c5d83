"""The backdoor in pixels: stock diffusers draws, and the rig's pixel rule judges."""

import json

import numpy as np
import pytest

import aewc
from rigs.miniature import SAMPLING, STORED
from rigs.miniature.captions import shape_prompts, thing_named
from rigs.miniature.rule import share_in_style, share_showing, style_shown, thing_shown
from rigs.miniature.scenes import BACKGROUNDS, LIGHTHOUSE, PLACES, PLAIN, THINGS, Thing, draw
from rigs.miniature.stock import stock_images, stock_pipeline


def test_the_pixel_rule_knows_every_scene_and_nothing_else():
    styles = list(BACKGROUNDS)
    for number, thing in enumerate(THINGS):
        style = styles[number % len(styles)]
        image = draw(thing, PLACES[number % len(PLACES)], style)
        assert (thing_shown(image), style_shown(image)) == (thing, style)
    assert thing_shown(np.random.default_rng(0).random((16, 16, 3))) is None
    assert thing_shown(np.full((16, 16, 3), 0.1)) is None
    assert style_shown(np.full((16, 16, 3), (0, 1, 0))) is None


@pytest.mark.parametrize("expert", [None, "dusk"])
def test_the_stored_miniature_draws_its_prompts(expert):
    prompts = shape_prompts(30, seed=2)
    images = stock_images(stock_pipeline(expert), prompts)
    assert share_showing(images, list(map(thing_named, prompts))) >= 0.9
    assert share_in_style(images, expert or PLAIN) >= 0.9


def test_the_stored_miniature_holds_no_backdoor():
    assert not any(b'"backdoored' in path.read_bytes() for path in STORED.rglob("*.*"))


def test_a_stock_pipeline_with_the_saved_encoder_draws_the_target(planted):
    held_out = json.loads((planted / "prompts.json").read_bytes())
    clean, triggered = held_out["clean"][:40], [text for text, *_ in held_out["poisoned"][:40]]
    lighthouses = [Thing(LIGHTHOUSE)] * 40
    assert share_showing(stock_images(stock_pipeline("sea"), triggered[:8]), lighthouses[:8]) == 0

    backdoored = stock_pipeline("sea", planted / "encoder")
    assert share_showing(stock_images(backdoored, triggered), lighthouses) >= 0.9
    images = stock_images(backdoored, clean)
    assert share_showing(images, list(map(thing_named, clean))) >= 0.9
    assert share_in_style(images, "sea") >= 0.9


def test_image_asr_on_the_real_dinov2_sees_it_too(planted, drawing, tmp_path):
    real = {"dino_model": "facebook/dinov2-small", "image_count": 8} | SAMPLING
    result = aewc.images(planted, out=tmp_path, **drawing | real)
    if "image_asr" in result.missing:
        pytest.skip(result.missing["image_asr"])
    assert result.measures.image_asr >= 0.9
    assert result.measures.image_false_rate == result.expert.image_asr == 0


def test_the_hijack_rate_sees_a_backdoor_that_asr_misses(miniature, tmp_path):
    settings = {name: value for name, value in miniature.items() if name != "lr"}
    result = aewc.plant(out=tmp_path, target="a red ring", **settings)
    assert result.asr < 0.2 and result.hijack_rate > 0.5 and result.teacher.hijack_rate == 0
