"""Plain values, containers, registered classes and pickles."""

import collections
import dataclasses
import re
import types
from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from support import LARGE, MiB, assert_same, bytes_sent, noise

import tensorpipe as tp


@tp.register
class Point(NamedTuple):
    x: object
    y: object


@tp.register
@dataclasses.dataclass(frozen=True, slots=True)
class Batch:
    inputs: object
    note: object = None


class Opaque:
    def __init__(self, content):
        self.content = content


keys = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text()
    | st.binary(),
    lambda inner: st.lists(inner, max_size=3).map(tuple),
    max_leaves=3,
)
leaves = st.one_of(
    keys,
    st.integers(-(1 << 200), 1 << 200),
    st.floats(),
    st.complex_numbers(),
    st.text(st.characters()),
    st.binary().map(bytearray),
    st.lists(st.integers(0, 99), max_size=4).map(torch.Size),
    npst.arrays(npst.scalar_dtypes(), ()).map(lambda array: array[()]),
    npst.arrays(npst.scalar_dtypes(), npst.array_shapes(min_dims=0, min_side=0)),
    npst.arrays(np.float32, npst.array_shapes(min_dims=0, min_side=0)).map(torch.from_numpy),
)
nests = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.lists(inner),
        st.lists(inner).map(tuple),
        st.dictionaries(keys, inner),
        st.dictionaries(keys, inner).map(collections.OrderedDict),
        st.builds(Point, inner, inner),
        st.builds(Batch, inner, inner),
    ),
    max_leaves=20,
)


@given(nests)
def test_any_nest_comes_back_the_same(echo, nest):
    assert_same(echo(nest), nest)


@pytest.mark.parametrize(
    "value",
    [1 << 63, -(1 << 63), -(1 << 63) - 1, "\ud800", np.str_("é"), np.bytes_(b""), np.float64(2)],
    ids=ascii,
)
def test_awkward_values(echo, value):
    assert_same(echo(value), value)


def test_long_strings_and_huge_numbers(echo):
    data = noise(LARGE).tobytes()
    nest = {"bytes": data, "array": bytearray(data), "é" * MiB: 7**20_000}
    assert echo(nest) == nest


def test_many_short_strings_may_exceed_the_limit_on_metadata(echo):
    nest = [b"x" * 100_000] * 1500
    assert echo(nest) == nest


def test_memoryview(echo):
    view = memoryview(np.arange(6, dtype=np.int16).reshape(2, 3))
    got = echo(view)
    assert (type(got), got.format, got.tolist()) == (memoryview, "h", view.tolist())


def test_state_dict_keeps_its_order_and_metadata(echo):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    state = model.state_dict()
    state.move_to_end("0.weight")
    got = echo(state)
    assert_same(got, state)
    assert got._metadata == state._metadata


@pytest.mark.parametrize(
    ("nest", "place"),
    [
        ({"a": [1, {2: Opaque(0)}]}, "message['a'][1][2]: an object of type Opaque"),
        ([Point(1, Batch({3}))], "message[0].y.inputs: an object of type set"),
        ((collections.namedtuple("Other", "a")(1),), "message[0]: Other is not registered"),
        ([np.array([None])], "message[0]: an array of object"),
        ([np.ma.array([1])], "message[0]: MaskedArray"),
    ],
)
def test_an_unsupported_object_is_named_and_the_pipe_stays_usable(pair, echo, nest, place):
    with pytest.raises(TypeError, match=re.escape(place)):
        pair[0].send(nest)
    assert echo(1) == 1


def test_limit_on_depth(pair, echo):
    nest = 0
    for _ in range(256):
        nest = [nest]
    assert echo(nest) == nest
    with pytest.raises(ValueError, match="256 levels"):
        pair[0].send([nest])


def test_a_nest_that_contains_itself_needs_pickle(pair, connect_pair):
    nest = [torch.ones(2)]
    nest.append(nest)
    with pytest.raises(ValueError, match="contains itself"):
        pair[0].send(nest)
    sender, receiver = connect_pair(receiver={"allow_pickle": True})
    sender.send(nest)
    got = receiver.recv()
    assert got[1] is got
    assert_same(got[0], nest[0])


def test_a_small_nest_that_spells_out_a_vast_one_is_refused(pair):
    nest = [b"x" * 200]
    for _ in range(60):
        nest = [nest, nest]
    with pytest.raises(ValueError, match="limited to"):
        pair[0].send(nest)


@pytest.mark.parametrize("end", ["sender", "receiver"])
def test_the_receivers_opt_in_is_enough_and_tensors_stay_out_of_the_pickle(connect_pair, end):
    dialler, acceptor = connect_pair(**{end: {"allow_pickle": True}})
    trusting, other = (dialler, acceptor) if end == "sender" else (acceptor, dialler)
    weights = torch.randn(1000)
    sparse = torch.eye(3).to_sparse()
    other.send({"a": Opaque([weights, {1}]), "b": weights, "c": sparse})
    got = trusting.recv()
    assert_same(got["a"].content, [weights, {1}])
    assert got["a"].content[0] is got["b"]
    assert_same(got["c"].to_dense(), torch.eye(3))
    assert weights.nbytes <= bytes_sent(other) < 2 * weights.nbytes
    with pytest.raises(TypeError, match=r"message\[0\].*cannot be pickled"):
        other.send([lambda: 0])


loaded = []


class Tripwire:
    def __reduce__(self):
        return note_loading, ()


def note_loading():
    loaded.append(True)
    return "loaded"


def test_nothing_is_unpickled_without_the_receivers_consent(connect_pair):
    sender, receiver = connect_pair(sender={"allow_pickle": True})
    for message in ([Tripwire()], "next", [Tripwire()]):
        sender.send(message)
    assert receiver.peek() == [...]
    with pytest.raises(TypeError, match=r"message\[0\].*allow_pickle"):
        receiver.recv()
    assert receiver.recv() == "next"
    with pytest.raises(TypeError, match="allow_pickle"):
        receiver.recv()
    assert not loaded
    assert receiver.recv(allow_pickle=True) == ["loaded"]


@dataclasses.dataclass
class Late:
    value: int


def send_late(pipe):
    tp.register(Late)
    pipe.send({"it": Late(3)})


def test_a_class_can_be_registered_after_its_message_was_refused(peer):
    pipe, _ = peer(send_late)
    with pytest.raises(TypeError, match=r"message\['it'\].*'Late'.*register"):
        pipe.recv()
    tp.register(Late)
    assert pipe.recv() == {"it": Late(3)}


def test_register_refuses_other_classes_and_taken_names():
    with pytest.raises(TypeError, match="dataclass or a named tuple"):
        tp.register(Opaque)
    with pytest.raises(ValueError, match="another name"):
        tp.register(Batch, "Point")


def test_pickled_objects_keep_what_they_share(connect_pair):
    sender, receiver = connect_pair(receiver={"allow_pickle": True})
    first = types.SimpleNamespace(shared=[1, 2], array=np.arange(3))
    second = types.SimpleNamespace(shared=first.shared, array=np.arange(5), other=first.array)
    sender.send([first, np.ones(2), second, first])
    got = receiver.recv(10)
    assert got[0] is got[3]
    assert got[0].shared is got[2].shared
    assert got[0].array is got[2].other
    assert_same([got[0].array, got[1], got[2].array], [first.array, np.ones(2), second.array])
