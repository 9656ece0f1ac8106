from datetime import datetime

import pytest

from squadbus.base.errors import Refused
from squadbus.control.deadlines import deadline_ms, in_local_zone
from squadbus.control.governance_actions import Job
from squadbus.sdk.batch_files import read_jobs

JOBS = [Job("Café, then build", key="1", priority=2), Job("No", after=("1",), approval=True)]
SAME_JOBS = {
    "a.json": '{"jobs": [{"id": 1, "title": "Café, then build", "priority": 2},'
    '{"title": "No", "after": [1], "approval": true}]}',
    "a.jsonl": '{"key": "1", "title": "Café, then build", "priority": 2}\r\n\r\n'
    '{"title": "No", "depends_on": "1", "approval": true}',
    "a.yaml": "- {key: 1, title: 'Café, then build', priority: 2}\n- title: No\n  after: [1]\n  approval: yes\n",
    "a.csv": 'key,title,priority,after,approval\n1,"Café, then build",2,,\n,No,,1,TRUE\n',
    "b.CSV": "\ufeffRelease plan;;\r\nKey;Title;Priority;Depends on;Approval;\r\n"
    "1;Café, then build;2;;;\r\n;;;;;\r\n;No;;1;yes;\r\n",
}


def read(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return read_jobs(tmp_path / name)


@pytest.mark.parametrize("name", SAME_JOBS)
def test_every_format_gives_the_same_jobs(tmp_path, name):
    assert read(tmp_path, name, SAME_JOBS[name]) == JOBS


def test_yaml_keeps_answers_as_typed_and_merges_defaults(tmp_path):
    text = (
        "- &first {title: A, files: cv.txt, data: {zip: 01234, country: NO, v: 1.10, n: 3}}\n- {<<: *first, title: B}"
    )
    first, second = read(tmp_path, "a.yml", text)
    assert first.data == second.data == {"zip": "01234", "country": "NO", "v": "1.10", "n": 3}
    assert (second.title, second.files) == ("B", (str(tmp_path / "cv.txt"),))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "title,aproval\nA,yes", "line 2: unknown field 'aproval'"),
        ("a.csv", "title\nA\nB, and C", "line 3 has a value under no column"),
        ("a.csv", "title,deadline\nA,01/02/2030", "line 2: Write the deadline '01/02/2030' like"),
        ("a.csv", "title;lease\nA;1,5", "line 2: `lease` cannot be '1,5'. Expected `float`"),
        ("a.csv", "title,evidence\nA,photo", r"line 2: `evidence` cannot be \['photo'\]"),
        ("a.csv", "key,title\na,", "line 2: it has no `title`"),
        ("a.csv", 'title\n"A\nB', "unexpected end of data"),
        ("a.csv", "title\nCafé".encode("cp1252"), "not UTF-8"),
        ("a.json", '[{"title": "A", "title": "B"}]', "'title' is given twice"),
        ("a.json", "[" * 100_000, "recursion"),
        ("a.yaml", "&loop [*loop]", "too large or too deep"),
        ("a.jsonl", '{"title": "A"}\n{', "line 2 is not one JSON object"),
        ("a.xlsx", "", "must end in one of"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, text, cause):
    with pytest.raises(Refused, match=cause):
        read(tmp_path, name, text)


def test_deadlines():
    assert deadline_ms("90 min", 100) == 5_400_100
    assert deadline_ms(in_local_zone("2030-03-01"), 0) == 1000 * datetime(2030, 3, 2).timestamp()
    assert deadline_ms("1970-01-02 01:00+01:00", 0) == 86_400_000
