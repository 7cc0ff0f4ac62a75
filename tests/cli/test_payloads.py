import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from queueops.cli import payloads

ROWS = [{"name": "Zoë", "n": 1}, {"name": "a\u2028b 🫖", "n": 2.5}]
LINES = "\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS)
SHAPES = {
    "lines": LINES + "\n",
    "no final newline": LINES,
    "crlf and blank lines": "\r\n" + LINES.replace("\n", "\r\n \r\n") + "\r\n\r\n",
    "cr": LINES.replace("\n", "\r"),
    "joined files": LINES.replace("\n", "\n\ufeff"),
    "array": json.dumps(ROWS, ensure_ascii=False),
    "indented array": json.dumps(ROWS, indent=2),
    "output of jq": "\n".join(json.dumps(row, indent=2) for row in ROWS),
}


def read(data, encoding=None):
    return list(payloads.read(io.BytesIO(data), encoding))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_every_shape_reads_the_same_in_every_encoding(encoding):
    for text in SHAPES.values():
        assert [kwargs for _, kwargs in read(text.encode(encoding))] == ROWS


@pytest.mark.parametrize("data", [b"", b"\n\n", b"[]", b"[\r\n]\r\n", b"\xef\xbb\xbf"])
def test_an_empty_file_has_no_jobs(data):
    assert read(data) == []


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{"n": 1}\n\n{"n": oops}\n', "line 3: not valid JSON"),
        (b'{"n": 1}\r\n{"n": 2\r\n{"n": 3}\r\n', "line 2: the object that starts here is never closed"),
        (b'{"n": 1}\n{"n": 2', "line 2: the object that starts here is never closed"),
        (b'{"n": 1}\n{"n": "tw\n{"n": 3}', "line 2: not valid JSON"),
        (b'{"n": 1}\n42\n', "line 2: .* found a number"),
        (b'{"n": 1}\n[1, 2]\n', "line 2: .* found a number"),
        (b"name,n\nZoe,1\n", "line 1: expected a JSON object .* found 'name,n'"),
        (b'{"n": 1}\n{"n": 1, "n": 2}', "line 2: the name 'n' appears twice"),
        (b'{"n": 1}\n{"name": "Zo\xeb"}\n', "line 2: this is not utf-8 text"),
        (b'[\n {"n": 1},\n {\n  "n": ?\n }\n]', "line 4: not valid JSON"),
        (b'[\n {"n": 1}\n {"n": 2}\n]', "line 3: expected a comma"),
        (b'{"n": 1}\n{"n": [1, 2, ]}', "line 2: JSON allows no comma"),
        (b'[\n {"n": 1},\n]', "line 2: JSON allows no comma"),
        (b'[\n {"n": 1},\n', "line 1: the array that starts here is never closed"),
        (b'\n{"n": ' + b"[" * 200_000, "line 2: the value is nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_reported_on_its_line(data, message):
    with pytest.raises(payloads.BadPayload, match=message):
        read(data)


def test_a_legacy_encoding_is_read_when_it_is_named():
    assert read('{"name": "Zoë €"}'.encode("cp1252"), "cp1252") == [(1, {"name": "Zoë €"})]


def test_a_long_array_is_not_read_to_its_end_before_the_first_job():
    stream = io.BytesIO(json.dumps([{"n": n} for n in range(50_000)]).encode())
    assert next(payloads.read(stream)) == (1, {"n": 0})
    assert stream.tell() < len(stream.getvalue()) / 3


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.dictionaries(st.sampled_from("aé🫖"), st.integers() | st.booleans())), st.integers(1, 9))
def test_objects_and_their_lines_do_not_depend_on_where_the_chunks_end(rows, chunk):
    data = "".join(json.dumps(row, ensure_ascii=False) + "\r\n" for row in rows).encode("utf-16")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(payloads, "CHUNK", chunk)
        assert read(data) == list(enumerate(rows, 1))


def test_numbers_and_odd_strings_arrive_unchanged():
    row = {"big": 2**80, "floats": [1e16, -0.0, 0.1, 5e-324], "text": "\ud800 \0 \ufeff ],["}
    for data in (row, [row]):
        assert repr(read(json.dumps(data).encode())) == repr([(1, row)])


def test_files_joined_without_a_final_newline_read_as_one():
    assert read(b'\xef\xbb\xbf[{"n": 1}]\xef\xbb\xbf{"n": 2}\x1a') == [(1, {"n": 1}), (1, {"n": 2})]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_byte_of_another_encoding_is_reported_on_its_line_far_into_the_file(newline):
    lines = ['{"name": "Zoe"}'] * 9_000 + ['{"name": "Zoë"}', "{}"]
    with pytest.raises(payloads.BadPayload, match=r"line 9001: this is not utf-8 text.* --encoding"):
        read(newline.join(lines).encode("cp1252"))


def test_a_wrongly_named_encoding_is_reported():
    with pytest.raises(payloads.BadPayload, match="line 1: this is not utf-16 text"):
        read(b'{"n": 1}\n', "utf-16")


@pytest.mark.parametrize(
    ("start", "filler", "message"),
    [(b'{"n": oops}\n', b"{}\n", "not valid JSON"), (b'{"text": "', b"xxx", "over the limit of 1 MiB")],
)
def test_a_broken_or_endless_object_is_refused_without_reading_on_to_the_end(start, filler, message, monkeypatch):
    monkeypatch.setattr(payloads, "LONGEST", payloads.CHUNK)
    stream = io.BytesIO(start + filler * 1_000_000)
    with pytest.raises(payloads.BadPayload, match=f"line 1: .*{message}"):
        list(payloads.read(stream))
    assert stream.tell() < 4 * payloads.CHUNK
