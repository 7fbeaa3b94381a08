import json
import random
import struct

import pytest


def tensor(dtype, shape, start, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def safetensors(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode() + b"   "
    return struct.pack("<Q", len(text)) + text + data


GOOD = safetensors(
    {
        "__metadata__": {"format": "pt"},
        "big": tensor("BF16", [1024, 1024], 11, 11 + 2**21),
        "scalar": tensor("F64", [], 0, 8),
        "empty": tensor("F32", [0, 5], 8, 8),
        "größe\n": tensor("U8", [3], 8, 11),
    },
    random.Random(0).randbytes(11 + 2**21),
)

BAD = {
    "empty": (b"", "only 0 bytes"),
    "cut in the header": (GOOD[:40], "truncated"),
    "cut in the data": (GOOD[:-1], 'truncated: the tensor "big"'),
    "extra bytes": (GOOD + b"xx", "last 2 bytes"),
    "lfs pointer": (b"version 1\noid sha256:00\n", "git lfs pull"),
    "checkpoint": (b"PK\3\4" + bytes(60), "zip archive"),
    "text": (b"<!DOCTYPE html>", "not a safetensors file"),
    "not json": (safetensors(b"{nope"), "not a JSON object"),
    "deep json": (safetensors(b'{"a":' + b"[" * 10**5 + b"]" * 10**5 + b"}"), "no dtype"),
    "dtype": (safetensors({"a": tensor("F33", [1], 0, 4)}, bytes(4)), '"F33" is unknown'),
    "negative": (safetensors({"a": tensor("U8", [-1], 0, 1)}, bytes(1)), "shape is not"),
    "overflow": (safetensors({"a": tensor("U8", [2**63, 2], 0, 0)}), "too large"),
    "size": (safetensors({"a\x1b": tensor("F32", [2], 0, 4)}, bytes(4)), r'"a\u001b" is wrong'),
    "backwards": (safetensors({"a": tensor("U8", [1], 1, 0)}, bytes(1)), "data_offsets"),
    "overlap": (
        safetensors({"a": tensor("U8", [2], 0, 2), "b": tensor("U8", [2], 1, 3)}, bytes(3)),
        '"b" overlaps',
    ),
}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="my model.safetensors"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return save


def test_default_weights_have_the_shape_of_gpt2(program):
    output = program("send_weights").stdout
    assert "148, 474.7 MiB" in output
    assert "every byte right" in output
    assert "Transport: shm" in output


@pytest.mark.parametrize("words", [[], ["--transport", "uv"], ["--one-process", "--device", "CPU"]])
def test_a_file_is_sent(program, saved, words):
    output = program("send_weights", saved(GOOD), "--repeat", 2, *words).stdout
    assert "4, 2.0 MiB" in output
    assert output.count("every byte right") == 2


def test_a_file_may_have_no_tensor(program, saved):
    assert "0, 0 B" in program("send_weights", saved(safetensors({}))).stdout


@pytest.mark.parametrize("case", BAD)
def test_a_bad_file_is_explained(program, saved, case):
    content, cause = BAD[case]
    error = program("send_weights", saved(content), status=1).stderr
    assert "my model.safetensors" in error
    assert cause in error


def test_a_bad_path_is_explained(program, tmp_path):
    assert "No such file" in program("send_weights", tmp_path / "none", status=1).stderr
    assert "not a regular file" in program("send_weights", tmp_path, status=1).stderr


def test_one_different_byte_is_noticed(program, saved, start_listener):
    other = saved(GOOD[:-1] + bytes([GOOD[-1] ^ 1]), "other")
    _, url = start_listener("send_weights", other, "--listen", "127.0.0.1")
    error = program("send_weights", saved(GOOD), "--connect", url, status=1).stderr
    assert '"big" has 1 wrong bytes' in error


def test_hello(program, start_listener):
    receiver, url = start_listener("hello")
    program("hello", url)
    assert receiver.communicate(timeout=30)[0] == "weights: 4000000 bytes\n"
