"""The short lists of what no loader acts on. All else is compared, or reported as unread."""

import re
from pathlib import PurePosixPath

from aewc.checkpoints.folders import BOOKKEEPING_FOLDERS, TOKENIZER_FILES

_FILES = re.compile(
    # Model cards, licences, pictures and tables
    r".*\.(md|txt|rst|pdf|html|csv|tsv|log|png|jpe?g|webp|gif|svg|avif|bmp|mp4|webm)"
    r"|(licen[cs]e|notice|copying|readme)[^.]*|citation\.cff|.*\.(civitai\.info|sha256)"
    # Of version control and file managers
    r"|\.git(attributes|ignore)|\.ds_store|thumbs\.db|desktop\.ini|.*:zone\.identifier"
    # Records of a training, and settings for generating text
    r"|(manifest|trainer_state|(all|train|eval)_results|generation_config)\.json"
    r"|events\.out\.tfevents\..*|(optimizer|scheduler|scaler)\.(pt|bin)|chat_template\.jinja",
)
# Trainers pickle these. They count as weights if they turn out to hold some.
TRAINING_PICKLES = re.compile(r"training_args\.bin|rng_state.*\.pth|random_states.*\.pkl")

# Of a text encoder's config. Dropout is off in use, and no weight is initialised anew.
CONFIG_KEYS = re.compile(
    r"_name_or_path|_commit_hash|_attn_implementation_autoset|transformers_version|architectures"
    r"|aewc|aewc_origin|backdoored|.*dropout.*|initializer_(range|factor)|gradient_checkpointing"
    r"|output_(attentions|hidden_states|past)|use_cache|chunk_size_feed_forward"
    # Of task heads and T5's decoder
    r"|_?num_labels|id2label|label2id|problem_type|finetuning_task|task_specific_params"
    r"|n_positions|num_decoder_layers|scale_decoder_outputs|is_encoder_decoder"
    r"|tie_word_embeddings|(bos|sep|decoder_start)_token_id"
)
# Of tokenizer_config.json: these show in the loaded tokenizer, which is compared, or do nothing.
TOKENIZER_KEYS = re.compile(
    r"(bos|eos|unk|sep|pad|cls|mask)_token|(additional|extra|model_specific)_special_tokens"
    r"|added_tokens_decoder|add_prefix_space|add_(bos|eos)_token|do_lower_case|strip_accents"
    r"|tokenize_chinese_chars|extra_ids|trim_offsets|split_special_tokens|tokenizer_class"
    r"|model_max_length|max_len|max_length|padding_side|truncation_(side|strategy)|stride"
    r"|pad_to_multiple_of|pad_token_type_id|model_input_names|clean_up_tokenization_spaces|errors"
    r"|name_or_path|(special_tokens_map|tokenizer|full_tokenizer)_file|backend|is_local"
    r"|local_files_only|legacy|from_slow|use_fast|processor_class|chat_template|do_basic_tokenize"
)
INDEX_KEYS = {"_diffusers_version", "_name_or_path", "requires_safety_checker", "add_watermarker"}
# Of sentence-transformers' own files
SENTENCE_KEYS = {"__version__", "model_type", "similarity_fn_name", "include_prompt"}
# In a single file: the noise schedule as tables, and counters of its training.
SCHEDULE_TENSORS = re.compile(
    r"betas|(sqrt_|log_)?(one_minus_|recip_|recipm1_)?alphas_cumprod(_prev)?|posterior_\w+|logvar"
    r"|denoiser\.sigmas|model_ema\.(decay|num_updates)"
)


def is_inert_file(name: str) -> bool:
    path = PurePosixPath(name)
    # transformers looks for a vocabulary under any name that holds one of these.
    may_be_vocabulary = re.search(r"tokenizer\.(model|json)|tekken|tiktoken", path.name)
    if path.name in TOKENIZER_FILES or may_be_vocabulary:
        return False
    is_bookkeeping = not BOOKKEEPING_FOLDERS.isdisjoint(path.parts[:-1])
    # macOS writes a file's attributes beside it under such a name.
    return is_bookkeeping or path.name.startswith("._") or bool(_FILES.fullmatch(path.name.lower()))
