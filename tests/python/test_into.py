"""peek, into= and blocks."""

import dataclasses
import re

import numpy as np
import pytest
import torch
from support import LARGE, MiB, assert_same, noise

import tensorpipe as tp


@tp.register
@dataclasses.dataclass
class Sample:
    image: object
    label: object


def test_peek_shows_values_shapes_and_dtypes_and_leaves_the_message(pair):
    sender, receiver = pair
    nest = {"step": 7, "w": torch.ones(2, 3).half(), "a": noise(LARGE), "text": "x" * MiB}
    sent = sender.isend(nest)
    head = receiver.peek()
    assert (head["step"], head["text"]) == (7, nest["text"])
    assert (head["w"].shape, head["w"].dtype, head["w"].framework) == ((2, 3), torch.half, "torch")
    assert (head["a"].nbytes, head["a"].dtype) == (LARGE, np.uint8)
    assert receiver.peek() == head
    assert_same(receiver.recv(), nest)
    sent.result()


def test_into_fills_in_place_and_takes_the_rest_from_the_message(echo):
    nest = {"step": 7, "s": Sample(torch.randn(3), 1), "l": [noise(LARGE), np.ones(2)]}
    into = {"l": (np.zeros(LARGE, np.uint8), None), "s": Sample(torch.zeros(3), 0), "x": 0}
    got = echo(nest, into=into)
    assert_same(got, nest)
    assert got["l"][0] is into["l"][0]
    assert got["s"].image is into["s"].image


def tied_model():
    model = torch.nn.Sequential(torch.nn.Embedding(9, 4), torch.nn.Linear(4, 9))
    model[1].weight = model[0].weight
    return model


@pytest.mark.parametrize("tied", [True, False])
def test_into_a_model(echo, tied):
    source, target = tied_model(), tied_model()
    if not tied:
        target[1].weight = torch.nn.Parameter(torch.zeros(9, 4))
    echo(source.state_dict(), into=target.state_dict())
    assert_same(target.state_dict(), source.state_dict())


def test_into_another_framework_and_a_strided_slice(echo):
    array = np.zeros((3, 8), np.float32)
    echo(torch.ones(3, 4), into=array[::-1, ::2])
    assert array.tolist() == [[1, 0] * 4] * 3


def test_autograd_notices_that_a_saved_tensor_was_overwritten(echo):
    weight = torch.nn.Parameter(torch.ones(2))
    loss = (weight * weight).sum()
    echo(torch.zeros(2), into=weight)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def read_only():
    return np.broadcast_to(np.zeros(4, np.float32), 4)


@pytest.mark.parametrize("spilled", [False, True])
@pytest.mark.parametrize(
    ("second", "complaint"),
    [
        ({"b": torch.zeros(5)}, "into['b']: it is float32 of shape (5,), but the message has"),
        ({"b": torch.zeros(4).int()}, "into['b']: it is int32"),
        ({}, "into['b']: it has no tensor"),
        ({"b": torch.zeros(4), "c": [torch.zeros(1)]}, "into['c'][0]: the message has no tensor"),
        ({"b": read_only()}, "into['b']: the array is read-only"),
        ({"b": torch.zeros(1).expand(4)}, "into['b']: its elements share memory"),
    ],
)
def test_a_mismatch_writes_nothing_and_keeps_the_message(pair, second, complaint, spilled):
    sender, receiver = pair
    nest = {"a": torch.ones(2), "b": torch.ones(4)}
    sender.send(nest)
    if spilled:
        sender.send(None, tag=1)
        receiver.recv(tag=1)
    first = torch.zeros(2)
    for _ in range(3):
        with pytest.raises(tp.MismatchError, match=re.escape(complaint)):
            receiver.recv(into={"a": first, **second})
    assert not first.any()
    assert_same(receiver.recv(), nest)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_asking_for_a_missing_gpu_keeps_the_message(pair):
    pair[0].send(torch.ones(2))
    with pytest.raises(tp.MismatchError, match="GPU 0"):
        pair[1].recv(device="cuda:0")
    with pytest.raises(ValueError, match="not a device"):
        pair[1].recv(device="tape")
    assert_same(pair[1].recv(device=" CPU "), torch.ones(2))


@pytest.mark.parametrize("row", [(), (3,), (4, 512)], ids=str)
@pytest.mark.parametrize("convert", [torch.from_numpy, np.asarray])
@pytest.mark.parametrize("indices", [list, np.array, torch.tensor, iter])
def test_blocks_on_either_side(echo, row, convert, indices):
    source = convert(np.random.default_rng(0).random((20, *row)))
    take, put = [7, 0, -1, 7], [3, 19, 4, 11]
    assert_same(echo(tp.blocks(source, indices(take))), source[take])

    for sent in (tp.blocks(source, indices(take)), source[take]):
        cache, expected = (convert(np.zeros((20, *row))) for _ in range(2))
        expected[put] = source[take]
        echo({"kv": sent}, into={"kv": tp.blocks(cache, indices(put))})
        assert_same(cache, expected)


def test_blocks_of_strided_tensors_and_of_no_rows(echo):
    source = torch.randn(2, 10, 600).bfloat16().transpose(0, 1)
    cache = torch.zeros_like(source)
    echo(tp.blocks(source, [1, 8]), into=tp.blocks(cache, [8, 1]))
    assert_same(cache[[8, 1]], source[[1, 8]])
    assert echo(tp.blocks(source, []), into=tp.blocks(cache, [])).tensor is cache


def test_bad_blocks(pair):
    cache = torch.zeros(4, 2)
    with pytest.raises(IndexError, match="row 4 is outside"):
        tp.blocks(cache, [4])
    for indices in ([0.5], torch.ones(4, dtype=torch.bool), [True, False]):
        with pytest.raises(TypeError):
            tp.blocks(cache, indices)
    with pytest.raises(tp.MismatchError, match="named twice"):
        pair[1].recv(into=tp.blocks(cache, [1, -3]))
