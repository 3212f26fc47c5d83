"""Finding the text encoders of a pipeline folder, a lone encoder or a single file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from aewc.checkpoints import pipelines
from aewc.checkpoints.configs import Shapes, checked_config, config_from_shapes, describes
from aewc.checkpoints.folders import VARIANTS, Folder
from aewc.checkpoints.naming import PROJECTION, canonical_spans
from aewc.checkpoints.pipelines import READINGS, Reading, reading_of_lone_encoder
from aewc.checkpoints.stored import Places, StoredEncoder, checked_places, shapes_of
from aewc.checkpoints.tensor_files import Span, TensorFile
from aewc.errors import InputError

_INDEX, _CONFIG = "model_index.json", "config.json"


def open_checkpoint(model: str | Path, *, tokenizer: str | Path | None = None) -> "Checkpoint":
    """`tokenizer` is a tokenizer's, an encoder's or a pipeline's folder or Hub name.

    A single file takes its config from there too, if that is one of its size.
    """
    source, lender = str(model), Folder(str(tokenizer)) if tokenizer else None
    if Path(source).is_file():
        return _SingleFile(source, lender)
    if (index := Folder(source).json(_INDEX)) is not None:
        return _Pipeline(source, lender, index)
    if (config := Folder(source).json(_CONFIG)) is not None:
        return _LoneEncoder(source, lender, config)
    if Path(source).is_dir():
        raise InputError(
            f"{source} has neither a {_INDEX} nor a {_CONFIG}. Give the folder of a pipeline "
            "or of an encoder; a run keeps its own in encoder/."
        )
    raise InputError(
        f"Cannot find the model {source}: it is no folder or file, and the Hub did not give it. "
        "Check the name, the connection and `hf auth login`, or give a folder."
    )


class Checkpoint:
    source: str
    readings: dict[str, Reading]  # of each text encoder, by name
    _lender: Folder | None

    @property
    def encoders(self) -> list[str]:
        return list(self.readings)

    @property
    def family(self) -> str | None:
        return next(iter(self.readings.values())).family

    @property
    def default_base(self) -> str | None:
        return pipelines.BASES.get(self.family or "")

    def reading(self, name: str | None = None) -> Reading:
        if name is None and len(self.readings) == 1:
            name = self.encoders[0]
        if name is None or name not in self.readings:
            problem = "several text encoders" if name is None else f"no encoder {name!r}"
            raise InputError(
                f"{self.source} has {problem}. Choose with --encoder: {', '.join(self.readings)}."
            )
        return self.readings[name]

    def encoder(self, name: str | None = None) -> StoredEncoder:
        """From the Hub, this downloads that encoder's config and weights."""
        return self._open(self.reading(name))

    def _open(self, reading: Reading) -> StoredEncoder:
        raise NotImplementedError

    def _from_folder(self, folder: Folder, reading: Reading, tokenizer: Folder) -> StoredEncoder:
        config = checked_config(_config_in(folder), str(folder))
        files = next(filter(None, map(folder.weight_files, VARIANTS)), None)
        if files is None:
            raise InputError(
                f"{folder} has no model.safetensors, and aewc never opens a pickle. "
                "Download or save the weights as safetensors."
            )
        return StoredEncoder(
            source=self.source,
            reading=reading,
            config=config,
            places=checked_places(places_in(files), config, reading, self.source),
            folder=folder,
            tokenizer=_lent(self._lender, reading, "tokenizer") if self._lender else tokenizer,
        )


class _Pipeline(Checkpoint):
    def __init__(self, source: str, lender: Folder | None, index: dict[str, Any]) -> None:
        self.source, self._lender = source, lender
        names = [n for n in pipelines.ENCODER_NAMES if index.get(n) not in (None, [None, None])]
        if not names:
            raise InputError(f"The {_INDEX} of {source} lists no text encoder. Check the model.")
        family = pipelines.family_of_class(str(index.get("_class_name")))
        if family == "sd15" and _config_in(Folder(source, names[0])).get("hidden_act") == "gelu":
            family = "sd21"
        known = READINGS.get(family or "", {})
        self.readings = {name: known.get(name, Reading(encoder=name)) for name in names}

    def _open(self, reading: Reading) -> StoredEncoder:
        root = Folder(self.source)
        return self._from_folder(root / reading.encoder, reading, _part(root, reading, "tokenizer"))


class _LoneEncoder(Checkpoint):
    def __init__(self, source: str, lender: Folder | None, config: dict[str, Any]) -> None:
        self.source, self._lender = source, lender
        reading = reading_of_lone_encoder(checked_config(config, source))
        self.readings = {reading.encoder: reading}

    def _open(self, reading: Reading) -> StoredEncoder:
        return self._from_folder(Folder(self.source), reading, Folder(self.source))


class _SingleFile(Checkpoint):
    def __init__(self, source: str, lender: Folder | None) -> None:
        path = Path(source)
        if path.suffix != ".safetensors":
            raise InputError(
                f"{source} is no .safetensors file, and aewc never opens a pickle. "
                "Convert it, or give a folder or a Hub name."
            )
        if lender is None and path.name.startswith("model.") and path.with_name(_CONFIG).is_file():
            lender = Folder(str(path.parent))
        self.source, self._lender = source, lender
        self._spans = TensorFile(path).spans
        family = pipelines.family_of_keys(list(self._spans))
        if family is None:
            reading = self._reading_of_lone_encoder()
            self._prefixes, self.readings = {reading.encoder: ""}, {reading.encoder: reading}
            return
        self._prefixes = {
            name: prefix
            for prefix, name in pipelines.SINGLE_FILE_PREFIXES[family].items()
            if any(key.startswith(prefix) for key in self._spans)
        }
        self.readings = {name: READINGS[family][name] for name in self._prefixes}

    def _reading_of_lone_encoder(self) -> Reading:
        shapes = shapes_of(canonical_spans(self._spans))
        if config := self._lent_config(shapes, Reading()):
            return reading_of_lone_encoder(config)
        guess = reading_of_lone_encoder(config_from_shapes(shapes, Reading(), self.source))
        return READINGS.get(guess.family or "", {}).get(guess.encoder, guess)

    def _lent_config(self, shapes: Shapes, reading: Reading) -> dict[str, Any] | None:
        """A tokenizer is often borrowed from a model of another size, whose config is no use."""
        config = (
            _lent(self._lender, reading, "text_encoder").json(_CONFIG) if self._lender else None
        )
        if config is None or not describes(config, shapes):
            return None
        return checked_config(config, str(self._lender))

    def _open(self, reading: Reading) -> StoredEncoder:
        places = canonical_spans(self._spans, self._prefixes[reading.encoder])
        # Some files of Stable Diffusion 3 lack this one, and pipelines then use the identity.
        if reading == READINGS["sd3"]["text_encoder"] and PROJECTION not in places:
            reading = replace(reading, projected=False)
        shapes = shapes_of(places)
        config = self._lent_config(shapes, reading) or config_from_shapes(
            shapes, reading, self.source
        )
        base = _part(Folder(self.default_base), reading, "tokenizer") if self.default_base else None
        return StoredEncoder(
            source=self.source,
            reading=reading,
            config=config,
            places=checked_places(places, config, reading, self.source),
            folder=None,
            tokenizer=_lent(self._lender, reading, "tokenizer") if self._lender else base,
        )


def places_in(files: list[Path]) -> Places:
    spans: dict[str, Span] = {}
    for path in files:
        shard = TensorFile(path).spans
        if repeated := spans.keys() & shard.keys():
            raise InputError(f"{path} repeats {min(repeated)} of another shard. Save it again.")
        spans |= shard
    return canonical_spans(spans)


def _config_in(folder: Folder) -> dict[str, Any]:
    config = folder.json(_CONFIG)
    if config is None:
        raise InputError(f"{folder} has no {_CONFIG}. Download or save the model again.")
    return config


def _part(pipeline: Folder, reading: Reading, kind: str) -> Folder:
    return pipeline / reading.encoder.replace("text_encoder", kind)


def _lent(lender: Folder, reading: Reading, kind: str) -> Folder:
    return _part(lender, reading, kind) if lender.find(_INDEX) else lender
