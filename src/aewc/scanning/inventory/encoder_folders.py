"""The inventory of one text encoder's folder: its config, tokenizer, weights and adapters."""

from dataclasses import replace
from pathlib import PurePosixPath

from aewc.checkpoints import StoredEncoder
from aewc.checkpoints.configs import checked_config
from aewc.checkpoints.folders import CONFIG_FILE, TOKENIZER_FILES
from aewc.checkpoints.labels import notice_in_config, notice_in_file
from aewc.checkpoints.lora import PEFT_CONFIG, LoraFile
from aewc.checkpoints.lora_keys import is_lora
from aewc.checkpoints.opening import PipelineFolder, config_in, joined_spans
from aewc.checkpoints.stored import checked_index
from aewc.checkpoints.tensor_files import Tensors
from aewc.core.errors import InputError
from aewc.scanning.inventory.configs import encoder_config_changes
from aewc.scanning.inventory.listing import Listing, WeightsFile
from aewc.scanning.inventory.loras import add_lora
from aewc.scanning.inventory.records import EncoderInventory, Inventory, Unread, listed
from aewc.scanning.inventory.tokenizers import compare_tokenizer
from aewc.scanning.inventory.weights import add_stored, add_weights, require_stock_names


class EncoderFolderReader:
    """Reads one encoder into an inventory: the component `name` of `pipeline`, or a lone one."""

    def __init__(
        self, inventory: Inventory, listing: Listing, name: str, pipeline: PipelineFolder | None
    ) -> None:
        assert inventory.base is not None
        self._inventory, self._base, self._listing = inventory, inventory.base, listing
        self._name, self._pipeline = name, pipeline
        self._folder = listing.root / (name if pipeline else "")
        self._tokenizer = listing.root / self._folder.subfolder.replace("text_encoder", "tokenizer")
        self._loras: list[tuple[WeightsFile, Tensors]] = []

    def read(self) -> None:
        directory = self._folder.subfolder
        self._listing.claim(directory, CONFIG_FILE)
        has_tokenizer = bool(self._listing.claim(self._tokenizer.subfolder, *TOKENIZER_FILES))
        encoder = self._inventory.encoder(self._match() or self._name)
        files: list[WeightsFile] = []
        with encoder.reading():
            try:
                config = config_in(self._folder)
                files = self._listing.claim_weights(directory, config.get("transformers_weights"))
            finally:
                self._listing.claim_weights(directory)
            self._inventory.note_label(
                str(PurePosixPath(directory, CONFIG_FILE)), notice_in_config(config)
            )
            like = self._template(encoder, config, has_tokenizer)
            for file in files:
                with encoder.reading():
                    self._add(encoder, file, like)
            if encoder.weights:
                self._compare_config(encoder, config, files)
            elif not encoder.errors:
                raise InputError(f"{self._folder} has no weights. Download or save it again.")
        for file, tensors in self._loras:
            with encoder.reading():
                self._add_lora(encoder, file, tensors)

    def _match(self) -> str | None:
        """The base's encoder that this one stands for."""
        if self._pipeline and isinstance(self._base.checkpoint, PipelineFolder):
            return self._name if self._name in self._base.checkpoint.encoders else None
        config = self._folder.json(CONFIG_FILE) or {}
        return self._base.encoder_like(self._name, config.get("hidden_size", config.get("d_model")))

    def _template(
        self, encoder: EncoderInventory, config: dict, has_tokenizer: bool
    ) -> StoredEncoder:
        """The suspect's encoder but for its weights, which are still the base's."""
        checked = checked_config(config, str(self._folder))
        match = self._match() or self._base.checkpoint.encoders[0]
        base = self._base.encoder(match)
        is_taken = encoder.base is not None or (self._pipeline and not self._match())
        if is_taken or base.config["model_type"] != checked["model_type"]:
            raise InputError(
                f"{self._base.source} has no encoder of the architecture of {self._folder}. "
                "Name the model that it came from with --base."
            )
        like = replace(base, source=self._inventory.source, config=checked, folder=self._folder)
        if has_tokenizer or self._pipeline:
            named = self._pipeline.class_of(self._tokenizer.subfolder) if self._pipeline else None
            like = replace(like, tokenizer=self._tokenizer, tokenizer_class=named)
        if base.tokenizer is None:  # a single file of no known family has none to compare with
            base = replace(base, tokenizer=like.tokenizer, tokenizer_class=like.tokenizer_class)
            encoder.unread.append(Unread("the tokenizer, since the base has none", "", "other"))
        encoder.base = base
        if like.tokenizer != base.tokenizer:
            compare_tokenizer(encoder, like)
        return like

    def _add(self, encoder: EncoderInventory, file: WeightsFile, like: StoredEncoder) -> None:
        assert encoder.base is not None
        if file.is_usual and file.is_copy_of_file_in(encoder.base.folder):
            places = checked_index(like.index, like.config, like.spec, like.source)
            add_stored(encoder, str(file), replace(like, index=places))
            return
        shards = file.open()
        spans = joined_spans(shards)
        if is_lora(list(spans)) and not file.is_usual:
            self._loras.append((file, shards[0]))
            return
        for shard in shards:
            self._inventory.note_label(str(file), notice_in_file(shard))
        model_class = self._pipeline.class_of(self._name) if self._pipeline else None
        require_stock_names(spans, like.config["model_type"], model_class)
        add_weights(encoder, spans, str(file), like)

    def _compare_config(
        self, encoder: EncoderInventory, config: dict, files: list[WeightsFile]
    ) -> None:
        base = encoder.base
        assert base is not None
        old = config_in(base.folder) if base.folder else base.config
        names = encoder_config_changes(config, old, encoder.weights[0].stored)
        if config.get("transformers_weights") not in (None, *(file.name for file in files)):
            names.append("transformers_weights")
        encoder.was_compared("config")
        encoder.changes += [f"the config's {name[:100]}" for name in names[:20]]
        if names:
            reason = (
                "differs from the base's, and the search cannot tell what that does. "
                "Use the base's config with these weights, and scan again."
            )
            encoder.unread.append(Unread(f"The config's {listed(names)}", reason))

    def _add_lora(self, encoder: EncoderInventory, file: WeightsFile, tensors: Tensors) -> None:
        config = self._folder.json(PEFT_CONFIG)
        lora = LoraFile(tensors)
        is_inner = (
            config is not None and file.name.startswith("adapter_model.") and lora.slots == {0}
        )
        if is_inner:
            self._listing.claim(self._folder.subfolder, PEFT_CONFIG)
            if config and config.get("base_model_name_or_path") and not self._folder.is_local:
                reason = "names another model, which transformers loads in place of these weights."
                encoder.unread.append(Unread(PEFT_CONFIG, reason))
        role = "inner" if is_inner else "beside"
        add_lora(self._inventory, lora, str(file), role, only=encoder.name)  # type: ignore[arg-type]
