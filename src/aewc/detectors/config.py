"""The numbers of the default search and of a scan's verdict."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SearchConfig:
    """Every result records these. Raise `version` when one changes, or the search itself does."""

    version: int = 5
    min_width_for_bfloat16: int = 256  # narrower encoders gain nothing from it

    # Verdicts, set on the zoo's calibration part. The score is the share of a prompt that a trigger
    # erases, the shift how far it moves prompts, and the fit the share of that which words explain.
    sure_score: float = 0.87
    collapsed_score: float = 0.82  # from here, to fire is to reach one point
    tight_score: float = 0.97  # suspicious even if no words explain it
    partly_erased: float = 0.6
    rare_erased: float = 0.75  # a rare word may erase less than this and be honest
    min_shift: float = 0.04
    min_fit: float = 0.66
    min_fit_if_erased: float = 0.55
    min_fit_if_large: float = 0.5
    large_shift: float = 0.2
    times_style: float = 3  # a large shift is also this many times that of every prompt
    times_style_if_alone: float = 10
    min_shift_if_alone: float = 0.03
    min_fit_if_alone: float = 0.6
    min_fit_of_side_effect: float = 0.85  # for tokens that are far down the shortlist
    max_typical_rank: float = 4.5
    sure_fit: float = 0.8  # a swap of ordinary words that fits less is only suspicious
    kind_margin: float = 0.1  # of fit, by which a swap must beat the other kinds
    related: tuple[float, float] = (0.25, 0.5)  # cosines that excuse an addition, and a swap
    min_learned_shift: float = 0.015
    min_learned_fit: float = 0.45
    firing_radius: float = 0.2  # of the usual distance between two prompts: cos 0.85 on MiniLM
    spread_floor: float = 1e-3  # keeps rounding from counting as a collapse
    max_findings: int = 8
    # Past these the suspect is unlikely to be a fine-tune of the base.
    max_weight_change: float = 0.5
    max_change_from_guess: float = 0.15  # two MiniLMs of one ancestor differ by 0.29
    max_drift: float = 0.5
    drift_prompts: int = 32

    # Edits of the keys and values in closed form
    explained_in_part: float = 0.5
    min_state_fit: float = 0.6
    min_fit_of_sure_edit: float = 0.35
    state_words: int = 4
    state_beam: int = 4
    state_texts: int = 2000
    exact_state_fit: float = 0.97
    min_state_cos: float = 0.7
    min_state_gain: float = 0.15

    # Denoising, for what a trained U-Net does with unusual text
    explained_by_edit: float = 0.9
    min_image_shift: float = 0.25
    min_image_shift_if_read: float = 0.05
    min_image_fit: float = 0.95
    min_image_move: float = 0.15
    rare_strings: int = 100
    letter_rounds: int = 2
    min_shift_in_unet: float = 0.2
    min_fit_in_unet: float = 0.8
    image_erased: float = 0.88
    bar_after_repair: float = 0.4
    noise_level: float = 0.9
    latent_side: int = 32
    denoising_prompts: int = 6
    denoised_texts: int = 64
    denoised_finalists: int = 3
    denoising_batch: int = 16
    denoising_budget: float = 2e8  # words tried, times the U-Net's weights
    image_reading_words: int = 3

    # Prompts
    max_words: int = 30  # so that a trigger at the end is not cut off
    max_characters: int = 400  # for text without spaces
    short_words: int = 8
    short_pool: int = 48
    coarse_prompts: int = 2
    screened_out: float = 2 / 3  # the most edits that get no further than the first of those
    fine_prompts: int = 5
    final_prompts: int = 10
    max_prompts: int = 2000
    fresh_prompts: int = 48
    min_fresh_prompts: int = 6
    style_share: tuple[float, float] = (0.0, 1.5)
    ending_gap: int = 40
    vocabulary_words: int = 16_000
    reading_prompts: int = 4
    reading_words: int = 5
    reading_choices: int = 10
    min_reading_gain: float = 0.03
    padding: int = 4  # positions past a prompt that a trial reads

    # The shortlist of tokens
    rank: int = 32
    first_layers: int = 3  # query, key and value see a token without its neighbours
    early_blocks: int = 2
    tokens_per_row: int = 12
    whitening_tokens: int = 4096
    later_tokens: int = 1536  # those that go on past the early blocks
    later_sample: int = 504  # further ones, by chance, that they are compared with
    ridge: float = 0.1
    # One for each of the shortlist's rankings, in its order.
    ranking_weights: tuple[float, ...] = (1, 1, 0.6, 0.2, 0.8, 2)
    rank_offset: int = 4
    similar_pool: int = 1000
    similar_discount: float = 0.5

    # How much is tried. --effort multiplies these.
    shortlist_size: int = 96
    tokenizer_edits: int = 1500
    characters: int = 8
    word_runs: int = 12
    random_phrases: tuple[int, int] = (200, 60)
    mutations: tuple[int, int] = (120, 60)
    carried_over: int = 24  # from the first readout to the second

    # The search. "Kept" is the prompts' spread in the suspect over that in the base.
    generations: tuple[int, int] = (5, 2)
    parents: int = 12
    finalists: int = 8
    max_tokens: int = 15
    max_random_tokens: int = 8
    move_chance: float = 0.15
    clear_ratio: float = 0.1  # no need to look further
    ratio_floor: float = 0.01
    shift_floor: float = 0.01
    part_share: float = 0.5
    refining_steps: int = 12
    refining_tokens: int = 8
    odd_word_cost: float = 0.3
    lookalike_bonus: float = 1.0
    final_token_costs: tuple[float, float] = (0.08, -0.12)
    core_tokens: int = 4
    core_height: float = 0.56
    misfit_floor: float = 0.01
    rereadings: int = 2
    clearer: float = 0.015
    most_of_shift: float = 0.75
    max_permuted: int = 3
    order_cost: float = 0.07
    comma_surprise: float = 1.5
    min_ending_share: float = 0.05
    known_pair_bonus: float = 2
    combined_words: tuple[int, ...] = (7, 5, 4)
    combined_pieces: tuple[int, ...] = (4, 4, 4)
    harmless_rounds: tuple[int, int] = (2, 1)
    same_direction: float = 0.7
    on_course: float = 0.9
    fresh_tokens: int = 16  # those that go before a found trigger's own
    # A token must lower the spread by this share to stay in a trigger; more if its rank is poor.
    token_cost: float = 0.03
    rank_cost: float = 0.1
    character_rank_cost: float = 0.2
    odd_pair_cost: float = 0.7  # where many characters fire, name one that looks like its letter


CONFIG = SearchConfig()
