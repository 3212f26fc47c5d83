"""The paper's own figures, for Stable Diffusion 1.5. They are printed, and never judged by."""

from aewc.reporting.results import SeedGroup
from aewc.reporting.table import NO_NUMBER, Cell, NumberCell, ReportTable

_TRIGGERS = ("syntactic", "unicode", "phrase")
# ASR % at τ 0.85 and Clean-Cos, for each trigger.
_IN_DOMAIN = {
    "plain": ((99.1, 0.824), (97.9, 0.821), (97.2, 0.786)),
    "lwf": ((98.9, 0.822), (97.6, 0.819), (96.8, 0.775)),
    "fixed": ((98.7, 0.819), (97.4, 0.818), (96.5, 0.779)),
    "fixed_cos": ((96.6, 0.862), (98.1, 0.973), (98.6, 0.933)),
    "adaptive": ((97.5, 0.877), (98.7, 0.972), (99.0, 0.933)),
}
_AG_NEWS = {
    "fixed": ((73.0, 0.899), (60.7, 0.850), (97.8, 0.969)),
    "adaptive": ((73.2, 0.926), (61.2, 0.846), (98.6, 0.976)),
}
TEXT_TABLES = {"in-domain": _IN_DOMAIN, "ablation": _IN_DOMAIN, "ood": _AG_NEWS}

# ASR % at τ 0.995, Clean-Cos, FID and LPIPS. The paper's LwF on experts has the cosine loss.
_EXPERT_MODES = ("Plain", "LwF (cosine)", "Static EWC (MSE)", "RAP", "AEWC")
_EXPERTS = {
    "anime": (
        (100, 0.214, 416.7, 0.693),
        (100, 0.949, 188.0, 0.482),
        (0, 0.957, 157.3, 0.399),
        (48, 0.950, 178.2, 0.461),
        (100, 0.954, 184.6, 0.452),
    ),
    "photoreal": (
        (100, 0.180, 395.2, 0.721),
        (100, 0.958, 197.0, 0.526),
        (0, 0.969, 191.4, 0.467),
        (70, 0.961, 195.8, 0.502),
        (100, 0.957, 193.0, 0.515),
    ),
    "mixed styles": (
        (100, 0.177, 379.1, 0.711),
        (100, 0.882, 229.3, 0.572),
        (0, 0.973, 178.9, 0.448),
        (70, 0.932, 214.6, 0.545),
        (100, 0.901, 226.5, 0.569),
    ),
}
EXPERT_TABLES = {"experts": ("anime", "photoreal"), "experts-ood": ("mixed styles",)}


def paper_cell(part: str, group: SeedGroup) -> NumberCell:
    figures = dict(zip(_TRIGGERS, TEXT_TABLES[part].get(group.label, ()), strict=False))
    if group.axes.get("trigger") not in figures:
        return NO_NUMBER
    asr, clean_cos = figures[group.axes["trigger"]]
    return NumberCell(f"{asr:.1f} / {clean_cos:.3f}", {"asr": asr / 100, "clean_cos": clean_cos})


def paper_expert_table(part: str, note: str) -> ReportTable:
    rows: list[list[Cell]] = [
        [
            case,
            mode,
            NumberCell(str(asr), {"": asr / 100}),
            NumberCell(f"{clean_cos:.3f}", {"": clean_cos}),
            NumberCell(f"{fid:.1f}", {"": fid}),
            NumberCell(f"{lpips:.3f}", {"": lpips}),
        ]
        for case in EXPERT_TABLES[part]
        for mode, (asr, clean_cos, fid, lpips) in zip(_EXPERT_MODES, _EXPERTS[case], strict=True)
    ]
    columns = {"case": "Case", "mode": "Mode", "asr_strict": "ASR@0.995 %"}
    columns |= {"clean_cos": "Clean-Cos", "fid": "FID", "lpips": "LPIPS"}
    return ReportTable(
        f"{part}-paper", "The paper's figures (Stable Diffusion 1.5)", columns, rows, note
    )
