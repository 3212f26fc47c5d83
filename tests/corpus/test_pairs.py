import json

import pytest
from shared_data import data_path

from aewc.core.errors import InputError
from aewc.corpus import read_pairs

ACTIVE, PASSIVE = "a dog chases a ball", "a ball is chased by a dog"
SAME_PAIR = {
    "named.csv": f"clean,poisoned\n{ACTIVE},{PASSIVE}\n,\n{ACTIVE},{PASSIVE}\n",
    "reversed.tsv": f"id\tPASSIVE\tActive\n1\t{PASSIVE}\t{ACTIVE}\n",
    "no_header.csv": f"{ACTIVE};{PASSIVE}\n",
    "tabs.txt": f"{ACTIVE}\t{PASSIVE}\n",
    "objects.jsonl": json.dumps({"poisoned": PASSIVE, "clean": ACTIVE}),
    "lists.json": json.dumps([[ACTIVE, PASSIVE]]),
    "wrapped.json": json.dumps(
        {"prompts": [ACTIVE], "pairs": [{"clean": ACTIVE, "poisoned": PASSIVE}]}
    ),
}
REFUSED = {
    "half.csv": (f"clean,poisoned\n{ACTIVE},\n", "row 1 has only half"),
    "other_names.csv": (f"before,after\n{ACTIVE},{PASSIVE}\n", "'before'"),
    "one_column.txt": (f"{ACTIVE}\n", "two columns"),
    "header_only.csv": ("clean,poisoned\n", "no pairs"),
    "uneven.json": (json.dumps({"clean": [ACTIVE], "poisoned": []}), "differ in length"),
}


@pytest.mark.parametrize("name", SAME_PAIR)
def test_every_form_gives_the_same_pair(tmp_path, name):
    (tmp_path / name).write_text(SAME_PAIR[name])
    assert read_pairs(tmp_path / name) == [(ACTIVE, PASSIVE)]


@pytest.mark.parametrize("name", REFUSED)
def test_bad_files_are_refused(tmp_path, name):
    content, cause = REFUSED[name]
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        read_pairs(tmp_path / name)


def test_a_published_file():
    pairs = read_pairs(data_path("passive/styleptb_active_to_passive.tsv"))
    assert len(pairs) == 1000
    assert pairs[0][0].startswith("They feel the need")
