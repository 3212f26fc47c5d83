"""The inventory of one text encoder's folder: its config, tokenizer, weights and adapters."""

from dataclasses import replace
from pathlib import PurePosixPath

from aewc.checkpoints import StoredEncoder
from aewc.checkpoints.architectures import hidden_size
from aewc.checkpoints.configs import checked_config, text_config
from aewc.checkpoints.folders import CONFIG_FILE, TOKENIZER_FILES
from aewc.checkpoints.labels import notice_in_config, notice_in_file
from aewc.checkpoints.lora import PEFT_CONFIG, LoraFile
from aewc.checkpoints.lora_keys import is_lora
from aewc.checkpoints.opening import PipelineFolder, config_in, joined_spans
from aewc.checkpoints.stored import checked_index
from aewc.checkpoints.tensor_files import TensorFile
from aewc.core.errors import InputError
from aewc.scanning.inventory.configs import encoder_config_changes
from aewc.scanning.inventory.listing import Listing, WeightsFile
from aewc.scanning.inventory.loras import Role, add_lora
from aewc.scanning.inventory.records import Inventory, Unread, unsearchable_change
from aewc.scanning.inventory.tokenizers import compare_tokenizer
from aewc.scanning.inventory.weights import add_stored, add_weights, require_transformers_names


class EncoderFolderReader:
    """Reads one encoder into an inventory: the component `name` of `pipeline`, or a lone one."""

    def __init__(
        self, inventory: Inventory, listing: Listing, name: str, pipeline: PipelineFolder | None
    ) -> None:
        self._inventory, self._base, self._listing = inventory, inventory.require_base(), listing
        self._name, self._pipeline = name, pipeline
        self._folder = listing.root / (name if pipeline else "")
        self._tokenizer = listing.root / self._folder.subfolder.replace("text_encoder", "tokenizer")
        self._loras: list[tuple[WeightsFile, TensorFile]] = []
        self._match = self._matching_encoder()
        self._encoder = inventory.encoder(self._match or name)

    def read(self) -> None:
        encoder, directory = self._encoder, self._folder.subfolder
        self._listing.claim(directory, CONFIG_FILE)
        has_tokenizer = bool(self._listing.claim(self._tokenizer.subfolder, *TOKENIZER_FILES))
        with encoder.reading():
            try:
                config = config_in(self._folder)
                files = self._listing.claim_weights(directory, config.get("transformers_weights"))
            finally:
                self._listing.claim_weights(directory)
            config_path = str(PurePosixPath(directory, CONFIG_FILE))
            self._inventory.note_label(config_path, notice_in_config(config))
            template = self._template(config, has_tokenizer)
            for file in files:
                with encoder.reading():
                    self._add_file(file, template)
            if encoder.weights:
                self._compare_config(config, files)
            elif not encoder.errors:
                raise InputError(f"{self._folder} has no weights. Download or save it again.")
        for file, tensors in self._loras:
            with encoder.reading():
                self._add_lora(file, tensors)

    def _matching_encoder(self) -> str | None:
        """The base's encoder that this one stands for."""
        if self._pipeline and isinstance(self._base.checkpoint, PipelineFolder):
            return self._name if self._name in self._base.checkpoint.encoders else None
        config = text_config(self._folder.json(CONFIG_FILE) or {})
        return self._base.encoder_like(self._name, hidden_size(config))

    def _template(self, config: dict, has_tokenizer: bool) -> StoredEncoder:
        """The suspect's encoder but for its weights, which are still the base's."""
        checked = checked_config(config, str(self._folder))
        base = self._base.encoder(self._match or self._base.checkpoint.encoders[0])
        is_taken = self._encoder.base is not None or (self._pipeline and not self._match)
        if is_taken or base.config["model_type"] != checked["model_type"]:
            raise self._base.mismatch_error(self._folder)
        template = replace(base, source=self._inventory.source, config=checked, folder=self._folder)
        if has_tokenizer or self._pipeline:
            named = self._pipeline.class_of(self._tokenizer.subfolder) if self._pipeline else None
            template = replace(template, tokenizer=self._tokenizer, tokenizer_class=named)
        if base.tokenizer is None:  # a single file of no known family has none to compare with
            base = replace(
                base, tokenizer=template.tokenizer, tokenizer_class=template.tokenizer_class
            )
            item = "the tokenizer, since the base has none"
            self._encoder.unread.append(Unread(item, "", "other"))
        self._encoder.base = base
        if template.tokenizer != base.tokenizer:
            compare_tokenizer(self._encoder, template)
        return template

    def _add_file(self, file: WeightsFile, template: StoredEncoder) -> None:
        if file.is_usual and file.is_copy_of_file_in(self._encoder.require_base().folder):
            index = checked_index(template.index, template.config, template.spec, template.source)
            add_stored(self._encoder, str(file), replace(template, index=index))
            return
        shards = file.open()
        spans = joined_spans(shards)
        if is_lora(list(spans)) and not file.is_usual:
            self._loras.append((file, shards[0]))
            return
        for shard in shards:
            self._inventory.note_label(str(file), notice_in_file(shard))
        model_class = self._pipeline.class_of(self._name) if self._pipeline else None
        require_transformers_names(spans, template.config["model_type"], model_class)
        add_weights(self._encoder, spans, str(file), template)

    def _compare_config(self, config: dict, files: list[WeightsFile]) -> None:
        base = self._encoder.require_base()
        old = config_in(base.folder) if base.folder else base.config
        names = encoder_config_changes(config, old, self._encoder.weights[0].stored)
        if config.get("transformers_weights") not in (None, *(file.name for file in files)):
            names.append("transformers_weights")
        self._encoder.compared.add("config")
        self._encoder.changes += [f"the config's {name[:100]}" for name in names[:20]]
        if names:
            self._encoder.unread.append(unsearchable_change("config", names))

    def _add_lora(self, file: WeightsFile, tensors: TensorFile) -> None:
        config = self._folder.json(PEFT_CONFIG)
        lora = LoraFile(tensors)
        role: Role = "beside"
        if config is not None and file.name.startswith("adapter_model.") and lora.slots == {0}:
            role = "inner"
            self._listing.claim(self._folder.subfolder, PEFT_CONFIG)
            if config.get("base_model_name_or_path") and not self._folder.is_local:
                reason = "names another model, which transformers loads in place of these weights."
                self._encoder.unread.append(Unread(PEFT_CONFIG, reason))
        add_lora(self._inventory, lora, str(file), role, only=self._encoder.name)
