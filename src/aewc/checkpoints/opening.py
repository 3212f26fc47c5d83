"""Finding the text encoders of a pipeline folder, a lone encoder or a single file."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from aewc.checkpoints import pipelines
from aewc.checkpoints.configs import Shapes, checked_config, config_from_shapes, describes
from aewc.checkpoints.folders import CONFIG, INDEX, VARIANTS, Folder
from aewc.checkpoints.lora import PEFT_CONFIG
from aewc.checkpoints.naming import PROJECTION, canonical_spans
from aewc.checkpoints.pipelines import READINGS, Reading, reading_of_lone_encoder
from aewc.checkpoints.stored import Places, StoredEncoder, checked_places, shapes_of
from aewc.checkpoints.tensor_files import Span, TensorFile, Tensors
from aewc.core.errors import InputError

_USUAL_WEIGHTS = (None, "model.safetensors", "model.safetensors.index.json")


def open_checkpoint(model: str | Path, *, tokenizer: str | Path | None = None) -> "Checkpoint":
    """`tokenizer` is a tokenizer's, an encoder's or a pipeline's folder or Hub name.

    A single file takes its config from there too, if that is one of its size.
    """
    source, lender = str(model), Folder(str(tokenizer)) if tokenizer else None
    if Path(source).is_file():
        return SingleFile(source, lender)
    if (index := Folder(source).json(INDEX)) is not None:
        return PipelineFolder(source, lender, index)
    if (config := Folder(source).json(CONFIG)) is not None:
        return EncoderFolder(source, lender, config)
    if Path(source).is_dir():
        raise InputError(
            f"{source} has neither a {INDEX} nor a {CONFIG}. Give the folder of a pipeline "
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

    def width(self, name: str) -> int | None:
        """An encoder's hidden size, for which no weights are downloaded."""
        config = self._config(self.reading(name))
        return config.get("hidden_size", config.get("d_model"))

    def _config(self, reading: Reading) -> dict[str, Any]:
        raise NotImplementedError

    def _open(self, reading: Reading) -> StoredEncoder:
        raise NotImplementedError

    def _from_folder(self, folder: Folder, reading: Reading, tokenizer: Folder) -> StoredEncoder:
        written = config_in(folder)
        config = checked_config(written, str(folder))
        if folder.find(PEFT_CONFIG):
            raise InputError(
                f"{folder} holds an adapter beside its weights, which transformers would apply. "
                "Move the adapter's files to a folder of their own, and give that with --lora."
            )
        if (named := written.get("transformers_weights")) not in _USUAL_WEIGHTS:
            raise InputError(
                f"The config in {folder} sends transformers to the weights in {str(named)[:60]!r}. "
                "Rename that file to model.safetensors, and remove the key transformers_weights."
            )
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


class PipelineFolder(Checkpoint):
    """A diffusers pipeline, on disk or on the Hub."""

    def __init__(self, source: str, lender: Folder | None, index: dict[str, Any]) -> None:
        self.source, self._lender, self.index = source, lender, index
        names = [n for n in pipelines.ENCODER_NAMES if index.get(n) not in (None, [None, None])]
        if not names:
            raise InputError(f"The {INDEX} of {source} lists no text encoder. Check the model.")
        family = pipelines.family_of_class(str(index.get("_class_name")))
        if family == "sd15" and config_in(Folder(source, names[0])).get("hidden_act") == "gelu":
            family = "sd21"
        known = READINGS.get(family or "", {})
        self.readings = {name: known.get(name, Reading(encoder=name)) for name in names}

    def _open(self, reading: Reading) -> StoredEncoder:
        root = Folder(self.source)
        tokenizer = _part(root, reading, "tokenizer")
        stored = self._from_folder(root / reading.encoder, reading, tokenizer)
        named = None if self._lender else self.class_of(tokenizer.subfolder)
        return replace(stored, tokenizer_class=named)

    def _config(self, reading: Reading) -> dict[str, Any]:
        return config_in(Folder(self.source, reading.encoder))

    def class_of(self, component: str) -> str | None:
        """The class that the index names for a component."""
        entry = self.index.get(component)
        return str(entry[1]) if isinstance(entry, list) and len(entry) == 2 and entry[1] else None


class EncoderFolder(Checkpoint):
    """One encoder as transformers saves it, on disk or on the Hub."""

    def __init__(self, source: str, lender: Folder | None, config: dict[str, Any]) -> None:
        self.source, self._lender = source, lender
        reading = reading_of_lone_encoder(checked_config(config, source))
        self.readings = {reading.encoder: reading}

    def _open(self, reading: Reading) -> StoredEncoder:
        return self._from_folder(Folder(self.source), reading, Folder(self.source))

    def _config(self, reading: Reading) -> dict[str, Any]:
        return config_in(Folder(self.source))


class SingleFile(Checkpoint):
    """One file that holds a whole pipeline, or an encoder alone."""

    def __init__(self, source: str, lender: Folder | None) -> None:
        path = Path(source)
        if path.suffix != ".safetensors":
            raise InputError(
                f"{source} is no .safetensors file, and aewc never opens a pickle. "
                "Convert it, or give a folder or a Hub name."
            )
        if lender is None and path.name.startswith("model.") and path.with_name(CONFIG).is_file():
            lender = Folder(str(path.parent))
        self.source, self._lender = source, lender
        self.tensors = TensorFile(path)
        self._spans = self.tensors.spans
        family = pipelines.family_of_shapes({key: s.shape for key, s in self._spans.items()})
        if family is None:
            reading = self._reading_of_lone_encoder()
            self.prefixes, self.readings = {"": reading.encoder}, {reading.encoder: reading}
            return
        self.prefixes = pipelines.encoder_prefixes(self._spans, family)
        known = READINGS[family]
        self.readings = {name: known[name] for name in known if name in self.prefixes.values()}

    def _reading_of_lone_encoder(self) -> Reading:
        shapes = shapes_of(canonical_spans(self._spans))
        if config := self._lent_config(shapes, Reading()):
            return reading_of_lone_encoder(config)
        guess = reading_of_lone_encoder(config_from_shapes(shapes, Reading(), self.source))
        return READINGS.get(guess.family or "", {}).get(guess.encoder, guess)

    def _lent_config(self, shapes: Shapes, reading: Reading) -> dict[str, Any] | None:
        """A tokenizer is often borrowed from a model of another size, whose config is no use."""
        config = _lent(self._lender, reading, "text_encoder").json(CONFIG) if self._lender else None
        if config is None or not describes(config, shapes):
            return None
        return checked_config(config, str(self._lender))

    def _config(self, reading: Reading) -> dict[str, Any]:
        return self._open(reading).config

    def _open(self, reading: Reading) -> StoredEncoder:
        prefix, *others = (
            start for start, name in self.prefixes.items() if name == reading.encoder
        )
        if others:
            raise InputError(
                f"{self.source} holds {reading.encoder} under both {prefix} and {others[0]}, so "
                "programs would disagree on what it computes. Download or save it again."
            )
        places = canonical_spans(self._spans, prefix)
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
    return canonical_spans(joined_spans(map(TensorFile, files)))


def joined_spans(shards: Iterable[Tensors]) -> dict[str, Span]:
    spans: dict[str, Span] = {}
    for shard in shards:
        if repeated := spans.keys() & shard.spans.keys():
            raise InputError(
                f"{shard.path} repeats {min(repeated)} of another shard. Save it again."
            )
        spans |= shard.spans
    return spans


def config_in(folder: Folder) -> dict[str, Any]:
    config = folder.json(CONFIG)
    if config is None:
        raise InputError(f"{folder} has no {CONFIG}. Download or save the model again.")
    return config


def _part(pipeline: Folder, reading: Reading, kind: str) -> Folder:
    return pipeline / reading.encoder.replace("text_encoder", kind)


def _lent(lender: Folder, reading: Reading, kind: str) -> Folder:
    return _part(lender, reading, kind) if lender.find(INDEX) else lender
