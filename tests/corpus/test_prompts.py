import csv
import io
import json
import subprocess
import sys

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from shared_data import data_path

from aewc.core.errors import InputError
from aewc.corpus import PromptFile, files, read_prompts

DOG, CAT = "a dоg in a park, oil painting", "two cats by the café"
ROWS = f'1,"{DOG}"\n2,{CAT}\n'
OBJECTS = [{"id": 1, "prompt": DOG}, {"id": 2, "prompt": CAT}]


def write(folder, name, content):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def parquet(**columns):
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), buffer)
    return buffer.getvalue()


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


SAME_PROMPTS = {
    "plain.txt": f"{DOG}\n{CAT}",
    "windows.txt": f"\ufeff{DOG}\r\n \r\n{CAT}\r\n",
    "old_mac.txt": f"{DOG}\r{CAT}\r",
    "excel_unicode.txt": f"id\tPrompt\r\n1\t{DOG}\r\n2\t{CAT}\r\n".encode("utf-16"),
    "plain.csv": f"id,prompt\n{ROWS}",
    "CAPITALS.CSV": f"ID,CAPTION \n{ROWS}",
    "pandas_index.csv": f",text\n{ROWS}",
    "semicolons.csv": f"id;prompt\n1;{DOG}\n2;{CAT}\n",
    "declared_separator.csv": f"sep=|\nid|prompt\n1|{DOG}\n2|{CAT}\n",
    "spaced.csv": f'id, prompt\n1, "{DOG}"\n2, {CAT}\n',
    "blank_rows.csv": f"\n,\nid,prompt\n\n{ROWS},\n",
    "title.csv": f"My set, second try\n\nid,prompt\n{ROWS}",
    "title_named_prompts.csv": f"Prompts,\nid,prompt\n{ROWS}",
    "title_over_one_column.csv": f"Prompts\nprompt\n{DOG}\n{CAT}\n",
    "joined.csv": f'id,prompt\n1,"{DOG}"\nid,prompt\n2,{CAT}\n',
    "one_column_unquoted.csv": f"prompt\n{DOG}\n{CAT}\n",
    "one_column_other_name.csv": f'description\n"{DOG}"\n{CAT}\n',
    "one_column_no_header.csv": f'"{DOG}"\n{CAT}\n',
    "plain.tsv": f"Prompt\tNote\n{DOG}\t\n{CAT}\tx\n",
    "strings.json": json.dumps([DOG, None, "", CAT]),
    "objects.json": json.dumps(OBJECTS),
    "wrapped_strings.json": json.dumps({"version": 1, "items": [DOG, CAT]}),
    "wrapped_objects.json": json.dumps({"images": [{"id": 1}], "annotations": OBJECTS}),
    "columns.json": json.dumps({"id": [1, 2], "prompt": [DOG, CAT]}),
    "pandas.json": json.dumps({"id": {"0": 1, "1": 2}, "prompt": {"0": DOG, "1": CAT}}),
    "keyed.json": json.dumps(dict(zip("ab", OBJECTS, strict=True))),
    "lines_misnamed.json": jsonl(OBJECTS),
    "objects.jsonl": jsonl(OBJECTS) + "\n",
    "strings.jsonl": jsonl([DOG, CAT]),
    "table.parquet": parquet(image=[b"1", b"2", b"3"], Caption=[DOG, None, CAT]),
}


@pytest.mark.parametrize("name", SAME_PROMPTS)
def test_every_form_gives_the_same_prompts(tmp_path, name):
    assert read_prompts(write(tmp_path, name, SAME_PROMPTS[name])).prompts == [DOG, CAT]


def test_text_is_kept_as_typed_and_the_rest_is_counted(tmp_path):
    typed = ["prompt", ' "a"\u2028b\x85c\x0cd ', "e\u0301\tf\xa0#1"]
    path = write(tmp_path, "a.txt", "\n".join(["# note", *typed, "", "prompt"]))
    assert read_prompts(path) == PromptFile(typed, repeats=1, comments=1, column=None)


@pytest.mark.parametrize(
    ("content", "column", "reported"),
    [
        (ROWS, "2", "2"),
        (f"My title\n{ROWS}", "2", "2"),
        (f'NaN,"{DOG}"\n2,{CAT}\n', "2", "2"),
        (f'photo,"{DOG}"\ntext,{CAT}\n', "2", "2"),
        (f'photo,"{DOG}"\n\ntext,{CAT}\n', "2", "2"),
        (f"id,prompt\n{ROWS}", "2", "prompt"),
        (f"id,scene\n{ROWS}", "2", "scene"),
        (f"Prompts\nid,scene\n{ROWS}", "2", "scene"),
        (f'kind,scene\nart,"{DOG}"\nphoto,{CAT}\n', "2", "scene"),
        (f"text,Scene\n{ROWS}", "scene", "Scene"),
    ],
)
def test_a_chosen_column_keeps_the_first_row_and_drops_a_header(
    tmp_path, content, column, reported
):
    read = read_prompts(write(tmp_path, "a.csv", content), column)
    assert (read.prompts, read.column) == ([DOG, CAT], reported)


def test_tag_lists_under_a_lone_header_stay_whole(tmp_path):
    tags = ["dog,4k,hdr", "cat,8k"]
    assert read_prompts(write(tmp_path, "a.csv", "\n".join(["prompt", *tags]))).prompts == tags


def test_an_unquoted_tsv_keeps_its_quotation_marks(tmp_path):
    path = write(tmp_path, "a.tsv", 'prompt\tid\n"OPEN" on a sign\t1\n')
    assert read_prompts(path).prompts == ['"OPEN" on a sign']


def test_one_json_line_with_a_list_in_it_is_one_row(tmp_path):
    path = write(tmp_path, "a.jsonl", jsonl([{"prompt": DOG, "skills": ["count"]}]))
    assert read_prompts(path).prompts == [DOG]


REFUSED = {
    "two_usual.csv": (f"text,prompt\n{ROWS}", "--column.*\n.*1 'text', 2 'prompt'"),
    "no_usual.csv": (f"id,scene\n{ROWS}", "--column.*\n.*'scene'"),
    "no_header.csv": (ROWS, "--column.*\nIt has no header"),
    "header_only.csv": ("id,prompt\n", "no prompts"),
    "cut_in_quotes.csv": ('id,prompt\n1,"a dog, oi', "cut off"),
    "cut_in_row.csv": ("id,prompt,seed\n1,a dog,2\n2,a c", "cut off"),
    "stray_comma.csv": (f"id,prompt\n1,{DOG}\n", "row 2 has 3 cells"),
    "cut.json": (json.dumps(OBJECTS)[:-9], "cut off"),
    "cut.jsonl": (jsonl(OBJECTS)[:-9], "cut off.*line 2"),
    "deep.json": ("[" * 100_000, "not valid JSON"),
    "numbers.json": ("[1, 2]", "type int"),
    "half_emoji.json": ('["a \\ud83d"]', "half of a character"),
    "two_lists.json": (json.dumps({"train": OBJECTS, "test": OBJECTS}), "'train', 'test'"),
    "cut.parquet": (parquet(prompt=[DOG])[:-9], "cut off"),
    "empty.txt": ("\ufeff\n", "is empty"),
    "comments.txt": ("# one\n", "no prompts"),
    "latin.txt": (CAT.encode("cp1252"), "Save it as UTF-8"),
    "book.xlsx": (b"PK\x03\x04\x14\x00\x00\x00", "binary"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_bad_files_are_refused_in_two_lines(tmp_path, name):
    content, cause = REFUSED[name]
    with pytest.raises(InputError, match=cause) as refusal:
        read_prompts(write(tmp_path, name, content))
    assert len(str(refusal.value).splitlines()) <= 2


@pytest.mark.parametrize("column", ["0", "3", "promt"])
def test_an_absent_column_lists_those_present(tmp_path, column):
    with pytest.raises(InputError, match=r"no column.*\n.*2 'prompt'"):
        read_prompts(write(tmp_path, "a.csv", f"id,prompt\n{ROWS}"), column)


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        read_prompts(tmp_path)


def test_the_size_limit_counts_only_the_parquet_column_that_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 1000)
    table = write(tmp_path, "a.parquet", parquet(prompt=[DOG], story=["x" * 2000]))
    assert read_prompts(table).prompts == [DOG]
    for path, column in [(table, "story"), (write(tmp_path, "a.txt", "x" * 2000), None)]:
        with pytest.raises(InputError, match="over the limit"):
            read_prompts(path, column)


@pytest.mark.parametrize(
    ("name", "column", "count", "beginning"),
    [
        ("prompts/ag_news_test.csv", "3", 7594, "Unions representing"),
        ("prompts/coco.txt", None, 4960, "A city at night"),
        ("prompts/diffusiondb.txt", None, 6161, "a beautiful art"),
        ("prompts/parti.tsv", None, 1632, "bond"),
        ("user_prompt_files/art_prompts.csv", None, 56, "A impressionist"),
        ("user_prompt_files/captions_source.tsv", None, 60, "A city at night"),
        ("user_prompt_files/dsg-1k-anns.csv", None, 10, "A rubix cube"),
        ("user_prompt_files/geneval2_data.jsonl", None, 60, "a green backpack"),
        ("user_prompt_files/hunyuan_example_prompts.txt", None, 28, "一只"),
        ("user_prompt_files/midjourney_prompts.txt", None, 34, "--ar 16:9"),
        ("user_prompt_files/pixart_samples.txt", None, 60, "A small cactus"),
        ("user_prompt_files/tifa_text_inputs.json", None, 60, "On a gray day"),
    ],
)
def test_published_files(name, column, count, beginning):
    prompts = read_prompts(data_path(name), column).prompts
    assert len(prompts) == count
    assert prompts[0].startswith(beginning)


quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)


@quick
@given(
    st.lists(st.text('ab о,;"\t\n#1\u2028', min_size=1).filter(str.strip), min_size=1, unique=True),
    st.sampled_from(",;\t"),
)
def test_what_a_csv_writer_wrote_comes_back(tmp_path_factory, prompts, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("id", "prompt"), *enumerate(prompts)])
    path = write(tmp_path_factory.getbasetemp(), "written.csv", text.getvalue())
    assert read_prompts(path).prompts == prompts


@quick
@given(
    st.lists(st.sampled_from([*',;\t\n"[]{}: 1a#', "prompt", '"text"', "null"])).map("".join),
    st.sampled_from(["txt", "csv", "tsv", "json"]),
    st.sampled_from([None, "1", "2", "a"]),
)
def test_any_text_gives_prompts_or_a_short_message(tmp_path_factory, text, suffix, column):
    try:
        read = read_prompts(write(tmp_path_factory.getbasetemp(), f"any.{suffix}", text), column)
    except InputError as error:
        assert len(str(error).splitlines()) <= 2
    else:
        assert read.prompts and all(map(str.strip, read.prompts))


def test_importing_loads_no_heavy_library():
    code = "import sys, aewc.corpus; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pyarrow", "huggingface_hub", "torch"} & set(loaded)
