"""Finding the text encoders of a pipeline folder, a lone encoder or a single file."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from aewc.checkpoints import pipelines
from aewc.checkpoints.architectures import hidden_size
from aewc.checkpoints.configs import (
    Shapes,
    checked_config,
    config_from_shapes,
    matches_shapes,
    text_config,
)
from aewc.checkpoints.folders import CONFIG_FILE, INDEX, VARIANTS, Folder, has_config_beside
from aewc.checkpoints.image_names import IMAGE_MODEL_PREFIX
from aewc.checkpoints.lora import PEFT_CONFIG
from aewc.checkpoints.naming import PROJECTION, canonical_spans, under_prefix, with_scales
from aewc.checkpoints.pickle_files import open_tensors
from aewc.checkpoints.pipelines import READOUT_SPECS, ReadoutSpec, spec_of_lone_encoder
from aewc.checkpoints.stored import StoredEncoder, checked_index, shapes_of
from aewc.checkpoints.tensor_files import (
    STATE_DICT,
    SafetensorsFile,
    TensorFile,
    TensorIndex,
    TensorSpan,
)
from aewc.core.errors import InputError

_USUAL_WEIGHTS = (None, "model.safetensors", "model.safetensors.index.json")


def open_checkpoint(model: str | Path, *, tokenizer: str | Path | None = None) -> Checkpoint:
    """Opens a pipeline, an encoder's folder or a single file, from a path or a Hub name.

    `tokenizer` is a tokenizer's, an encoder's or a pipeline's folder or Hub name. A single file
    takes its config from there too, if that is one of its size.
    """
    source, tokenizer_source = str(model), Folder(str(tokenizer)) if tokenizer else None
    if Path(source).is_file():
        return SingleFile(source, tokenizer_source)
    if (index := Folder(source).json(INDEX)) is not None:
        return PipelineFolder(source, tokenizer_source, index)
    if (config := Folder(source).json(CONFIG_FILE)) is not None:
        return EncoderFolder(source, tokenizer_source, text_config(config))
    if Path(source).is_dir():
        raise InputError(
            f"{source} has neither a {INDEX} nor a {CONFIG_FILE}. Give the folder of a pipeline "
            "or of an encoder; a run keeps its own in encoder/."
        )
    raise InputError(
        f"Cannot find the model {source}: it is no folder or file, and the Hub did not give it. "
        "Check the name, the connection and `hf auth login`, or give a folder."
    )


class Checkpoint:
    """A stored model's text encoders. Each layout on disk is a subclass."""

    source: str
    specs: dict[str, ReadoutSpec]  # of each text encoder, by name
    _tokenizer_source: Folder | None

    @property
    def encoders(self) -> list[str]:
        return list(self.specs)

    @property
    def family(self) -> str | None:
        return next((spec.family for spec in self.specs.values()), None)

    @property
    def default_base(self) -> str | None:
        return pipelines.BASES.get(self.family or "")

    def spec(self, name: str | None = None) -> ReadoutSpec:
        if not self.specs:
            raise InputError(f"{self.source} holds only an image model. Give a whole checkpoint.")
        if name is None and len(self.specs) == 1:
            name = self.encoders[0]
        if name is None or name not in self.specs:
            problem = "several text encoders" if name is None else f"no encoder {name!r}"
            raise InputError(
                f"{self.source} has {problem}. Choose with --encoder: {', '.join(self.specs)}."
            )
        return self.specs[name]

    def encoder(self, name: str | None = None) -> StoredEncoder:
        """Opens one encoder. From the Hub, this downloads its config and weights."""
        return self._open(self.spec(name))

    def width(self, name: str) -> int | None:
        """An encoder's hidden size, for which no weights are downloaded."""
        return hidden_size(self._config(self.spec(name)))

    def _config(self, spec: ReadoutSpec) -> dict[str, Any]:
        raise NotImplementedError

    def _open(self, spec: ReadoutSpec) -> StoredEncoder:
        raise NotImplementedError

    def _in_tokenizer_source(self, spec: ReadoutSpec, kind: str = "tokenizer") -> Folder | None:
        """The folder that `tokenizer` named, or the component of this kind if it is a pipeline."""
        folder = self._tokenizer_source
        return _component(folder, spec, kind) if folder and folder.find(INDEX) else folder

    def _from_folder(self, folder: Folder, spec: ReadoutSpec, tokenizer: Folder) -> StoredEncoder:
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
                f"{folder} has no model.safetensors, and only a scan reads a folder's pickles. "
                "Download or save the weights as safetensors."
            )
        return StoredEncoder(
            source=self.source,
            spec=spec,
            config=config,
            index=checked_index(index_of_files(files), config, spec, self.source),
            folder=folder,
            tokenizer=self._in_tokenizer_source(spec) or tokenizer,
        )


class PipelineFolder(Checkpoint):
    """A diffusers pipeline, on disk or on the Hub."""

    def __init__(self, source: str, tokenizer_source: Folder | None, index: dict[str, Any]) -> None:
        self.source, self._tokenizer_source, self.index = source, tokenizer_source, index
        names = [n for n in pipelines.ENCODER_NAMES if index.get(n) not in (None, [None, None])]
        if not names:
            raise InputError(f"The {INDEX} of {source} lists no text encoder. Check the model.")
        family = pipelines.family_of_class(str(index.get("_class_name")))
        if family == "sd15" and config_in(Folder(source, names[0])).get("hidden_act") == "gelu":
            family = "sd21"
        known = READOUT_SPECS.get(family or "", {})
        self.specs = {name: known.get(name, ReadoutSpec(encoder=name)) for name in names}

    def _open(self, spec: ReadoutSpec) -> StoredEncoder:
        root = Folder(self.source)
        tokenizer = _component(root, spec)
        stored = self._from_folder(root / spec.encoder, spec, tokenizer)
        named = None if self._tokenizer_source else self.class_of(tokenizer.subfolder)
        return replace(stored, tokenizer_class=named)

    def _config(self, spec: ReadoutSpec) -> dict[str, Any]:
        return config_in(Folder(self.source, spec.encoder))

    def class_of(self, component: str) -> str | None:
        """The class that the index names for a component."""
        entry = self.index.get(component)
        return str(entry[1]) if isinstance(entry, list) and len(entry) == 2 and entry[1] else None


class EncoderFolder(Checkpoint):
    """One encoder as transformers saves it, on disk or on the Hub."""

    def __init__(
        self, source: str, tokenizer_source: Folder | None, config: dict[str, Any]
    ) -> None:
        self.source, self._tokenizer_source = source, tokenizer_source
        spec = spec_of_lone_encoder(checked_config(config, source))
        self.specs = {spec.encoder: spec}

    def _open(self, spec: ReadoutSpec) -> StoredEncoder:
        return self._from_folder(Folder(self.source), spec, Folder(self.source))

    def _config(self, spec: ReadoutSpec) -> dict[str, Any]:
        return config_in(Folder(self.source))


class SingleFile(Checkpoint):
    """One file that holds a whole pipeline, or an encoder alone."""

    def __init__(self, source: str, tokenizer_source: Folder | None) -> None:
        path = Path(source)
        if tokenizer_source is None and has_config_beside(path):
            tokenizer_source = Folder(str(path.parent))
        self.source, self._tokenizer_source = source, tokenizer_source
        self.tensors = open_tensors(path)
        self._spans = under_prefix(STATE_DICT, self.tensors.spans) or self.tensors.spans
        family = pipelines.family_of_shapes({key: s.shape for key, s in self._spans.items()})
        if family is None and any(key.startswith(IMAGE_MODEL_PREFIX) for key in self._spans):
            self.prefixes, self.specs = dict[str, str](), {}
            return
        if family is None:
            spec = self._spec_of_lone_encoder()
            self.prefixes, self.specs = {"": spec.encoder}, {spec.encoder: spec}
            return
        self.prefixes = pipelines.encoder_prefixes(self._spans, family)
        known = READOUT_SPECS[family]
        self.specs = {name: known[name] for name in known if name in self.prefixes.values()}

    def _spec_of_lone_encoder(self) -> ReadoutSpec:
        shapes = shapes_of(canonical_spans(with_scales(self._spans)))
        if config := self._config_from_source(shapes, ReadoutSpec()):
            return spec_of_lone_encoder(config)
        guess = spec_of_lone_encoder(config_from_shapes(shapes, ReadoutSpec(), self.source))
        return READOUT_SPECS.get(guess.family or "", {}).get(guess.encoder, guess)

    def _config_from_source(self, shapes: Shapes, spec: ReadoutSpec) -> dict[str, Any] | None:
        """The tokenizer source's config, if it fits: that is often a model of another size."""
        folder = self._in_tokenizer_source(spec, "text_encoder")
        config = folder.json(CONFIG_FILE) if folder else None
        if config is None or not matches_shapes(config, shapes):
            return None
        return checked_config(config, str(self._tokenizer_source))

    def _config(self, spec: ReadoutSpec) -> dict[str, Any]:
        return self._open(spec).config

    def _open(self, spec: ReadoutSpec) -> StoredEncoder:
        prefix, *others = (start for start, name in self.prefixes.items() if name == spec.encoder)
        if others:
            raise InputError(
                f"{self.source} holds {spec.encoder} under both {prefix} and {others[0]}, so "
                "programs would disagree on what it computes. Download or save it again."
            )
        index = canonical_spans(with_scales(under_prefix(prefix, self._spans)))
        if spec == pipelines.SD3_CLIP_L and PROJECTION not in index:
            spec = replace(spec, projected=False)
        shapes = shapes_of(index)
        config = self._config_from_source(shapes, spec) or config_from_shapes(
            shapes, spec, self.source
        )
        base = _component(Folder(self.default_base), spec) if self.default_base else None
        return StoredEncoder(
            source=self.source,
            spec=spec,
            config=config,
            index=checked_index(index, config, spec, self.source),
            folder=None,
            tokenizer=self._in_tokenizer_source(spec) or base,
        )


def index_of_files(files: list[Path]) -> TensorIndex:
    return canonical_spans(joined_spans(map(SafetensorsFile, files)))


def joined_spans(shards: Iterable[TensorFile]) -> dict[str, TensorSpan]:
    spans: dict[str, TensorSpan] = {}
    for shard in shards:
        if repeated := spans.keys() & shard.spans.keys():
            raise InputError(
                f"{shard.path} repeats {min(repeated)} of another shard. Save it again."
            )
        spans |= shard.spans
    return spans


def config_in(folder: Folder) -> dict[str, Any]:
    config = folder.json(CONFIG_FILE)
    if config is None:
        raise InputError(f"{folder} has no {CONFIG_FILE}. Download or save the model again.")
    return text_config(config)


def _component(pipeline: Folder, spec: ReadoutSpec, kind: str = "tokenizer") -> Folder:
    return pipeline / spec.encoder.replace("text_encoder", kind)
