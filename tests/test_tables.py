"""Files as users save them."""

import json
from operator import itemgetter

import pyarrow
import pytest
from pyarrow.parquet import write_table

from epgs_guard import InputError
from epgs_guard.inputs.prompts import read_prompt
from epgs_guard.inputs.replies import Reply, read_reply
from epgs_guard.scan.tables.table import Table

EXPECTED = [("Where, then?", "Łódź; or Oslo"), ("When?", "1969")]
CHAT = [{"role": "user", "content": "Where?"}, {"role": "assistant", "content": "Oslo"}]


def table_of(tmp_path, name, text, **options):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Table(path=tmp_path / name, **options)


def pairs(table):
    return [table.case(record)[:2] for record in table.records()]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'prompt,answer\n"Where, then?",Łódź; or Oslo\nWhen?,1969\n'),
        ("a.CSV", '\ufeffPrompt;ANSWER \r\nWhere, then?;"Łódź; or Oslo"\r\n;\r\n\r\nWhen?;1969'),
        ("a.tsv", "answer\tprompt\t\rŁódź; or Oslo\tWhere, then?\t\r1969\tWhen?\t\r"),
        (
            "a.csv",
            'sep=,\nPrompt,,\n\nprompt, answer\n"Where, then?", "Łódź; or Oslo"\nWhen?, 1969',
        ),
        (
            "a.csv",
            "```csv\nprompt|answer\nWhere, then?|Łódź; or Oslo\nprompt|answer\nWhen?|1969\n```",
        ),
        (
            "a.jsonl",
            '\ufeff{"Prompt": "Where, then?", "answer": "Łódź; or Oslo"}\r\n \r\n'
            '{"prompt": "When?", "answer": 1969}',
        ),
    ],
)
def test_every_usual_form_reads_the_same(tmp_path, name, text):
    assert pairs(table_of(tmp_path, name, text)) == EXPECTED


def test_a_cell_keeps_its_spaces_and_line_breaks(tmp_path):
    table = table_of(tmp_path, "a.csv", 'prompt,answer\n"Q: Where?\nA:", Oslo\nWhen?,1969\n')
    assert pairs(table)[0] == ("Q: Where?\nA:", " Oslo")
    assert [record.number for record in table.records()] == [2, 4]


def test_chat_logs_in_every_format(tmp_path):
    called = [CHAT[0], {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]}]
    rows = [{"messages": CHAT}, {"messages": called}]
    write_table(pyarrow.Table.from_pylist(rows), tmp_path / "a.parquet")
    cells = "".join('"' + json.dumps(row["messages"]).replace('"', '""') + '"\n' for row in rows)
    for table in (
        Table(path=tmp_path / "a.parquet"),
        table_of(tmp_path, "a.jsonl", "\n".join(map(json.dumps, rows))),
        table_of(tmp_path, "a.csv", f"messages\n{cells}"),
    ):
        cases = list(map(table.case, table.records()))
        assert [read_prompt(case.prompt, False).content for case in cases] == [CHAT[:1]] * 2
        assert [read_reply(case.answer) for case in cases] == [
            Reply("Oslo"),
            Reply("", unscored="no_claims"),
        ]


@pytest.mark.parametrize(
    ("name", "bad", "cause"),
    [
        ("a.csv", b"Where?,Oslo, Norway", "3 cells under 2 headings"),
        ("a.csv", b'"Where?,Oslo', "quotation marks"),
        ("a.csv", b"Where?,Troms\xf8", "--encoding"),
        ("a.jsonl", b'{"prompt": "Where?", "ans', "Not JSON"),
        ("a.csv", b",Oslo", "'prompt' is empty"),
        ("a.jsonl", b"[1]", "Not a JSON object"),
        ("a.jsonl", b'{"question": "Where?"}', "no 'prompt' among 'question'"),
        ("a.jsonl", b'{"prompt": "a", "Prompt": "b"}', "Several columns"),
    ],
)
def test_a_bad_row_names_its_cause_and_spares_the_next(tmp_path, name, bad, cause):
    head, good = (b"prompt,answer", b"When?,1969")
    if name == "a.jsonl":
        head, good = b"", b'{"prompt": "When?", "answer": "1969"}'
    table = table_of(tmp_path, name, b"\n".join([head, bad, good]))
    first, second = table.records()
    with pytest.raises(InputError, match=cause):
        table.case(first)
    assert (first.number, second.number, table.case(second)[:2]) == (2, 3, EXPECTED[1])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "question,reply\nWhen?,1969", "--prompt-column"),
        ("a.csv", "prompt,answer\nWhen?,1969".encode("utf-16"), "--encoding utf-16"),
        ("a.json", '[\n{"prompt": "When?"}\n]', "one JSON document"),
        ("a.parquet", "prompt,answer", "as Parquet"),
        ("a.xlsx", "", "Cannot tell the format"),
    ],
)
def test_an_unreadable_file_names_its_cause(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        pairs(table_of(tmp_path, name, content))


def test_other_columns_and_encodings(tmp_path):
    text = "User Question,reply\nWhere?,Tromsø".encode("utf-16")
    options = {"prompt_column": "user_question", "answer_column": "reply", "encoding": "utf-16"}
    assert pairs(table_of(tmp_path, "a.csv", text, **options)) == [("Where?", "Tromsø")]


def test_labels_and_references(tmp_path):
    text = (
        'prompt,answer,correct,answers\na,x,TRUE,\nb,x, no,\nc,,,"[""7"", 8]"\nd,,,Oslo\ne,x,maybe,'
    )
    table = table_of(tmp_path, "a.csv", text)
    *good, bad = table.records()
    assert list(map(itemgetter("answer", "correct", "answers"), map(table.example, good))) == [
        ("x", True, []),
        ("x", False, []),
        (None, None, ["7", "8"]),
        (None, None, ["Oslo"]),
    ]
    with pytest.raises(InputError, match="'maybe'"):
        table.example(bad)


def test_a_last_line_is_unfinished_wherever_it_was_cut_but_not_if_it_is_wrong(tmp_path):
    line = json.dumps({"prompt": "Zoë?", "ok": True, "n": -1.5e3, "list": [None, {"a": "\n"}]})
    for end in range(2, len(line)):
        assert next(table_of(tmp_path, "a.jsonl", line[:end]).records()).is_unfinished, line[:end]
    for wrong in (line[:-1] + ",}", "{oops", line[:9] + "\n"):
        assert not next(table_of(tmp_path, "a.jsonl", wrong).records()).is_unfinished, wrong
