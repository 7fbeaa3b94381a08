import contextlib
import json
import socket
import threading
from urllib.parse import urlsplit

import pytest


@pytest.fixture
def perf(program):
    return lambda *words, **options: program("sendrecv_perf", *words, **options)


@pytest.fixture
def report(perf):
    return lambda *words: json.loads(perf("-n", 3, "--json", *words).stdout)


def test_table_has_a_row_a_size(perf):
    lines = perf("-b", 8, "-e", "2M", "-f", 64, "-n", 5, "-w", 1, "-c", 2).stdout.splitlines()
    rows = [line.split() for line in lines if not line.startswith("#")]
    assert any("#wrong" in line for line in lines)
    assert [row[0] for row in rows] == ["8", "512", "32768", "2097152"]
    assert {(row[2], row[-2]) for row in rows} == {("5", "0")}


@pytest.mark.parametrize(
    ("words", "sizes"),
    [
        (["-b", "1k", "-e", " 3 KiB ", "-i", "1KB"], [1024, 2048, 3072]),
        (["-b", "1.5M"], [1572864]),
        (["-b", "0", "-e", "4"], [0, 1, 2, 4]),
        (["-e", "4"], [4]),
    ],
)
def test_sizes_as_people_type_them(report, words, sizes):
    assert [row["size"] for row in report(*words)["rows"]] == sizes


@pytest.mark.parametrize("transport", ["shm", "uv"])
@pytest.mark.parametrize("interface", ["blocking", "callbacks"])
@pytest.mark.parametrize("mode", ["echo", "stream", "duplex"])
def test_every_mode_moves_the_bytes_it_claims(report, mode, interface, transport):
    result = report(
        *("--mode", mode, "--interface", interface, "--transport", transport),
        *("-b", 3, "-e", "3M", "-f", 1024, "-w", 2, "--tensors", 3, "--offset", 1, "--window", 2),
    )
    assert result["transport"] == transport
    assert [row["wrong"] for row in result["rows"]] == [0, 0, 0]
    assert all(("p99_us" in row) == (mode == "echo") for row in result["rows"])
    one_way = (2 + 3 + 1) * 3 * (3 + 3 * 2**10 + 3 * 2**20)
    routes = result["routes"].values()
    assert sum(route["sent_bytes"] for route in routes) == one_way
    assert sum(route["received_bytes"] for route in routes) == (0 if mode == "stream" else one_way)


@pytest.mark.parametrize(
    ("words", "route"),
    [
        (["--channel", "basic", "--payloads"], "basic"),
        (["--channel", "XTH", "--one-process", "--separate"], "xth"),
        (["--channel", "mpt", "--transport", "uv"], "mpt"),
    ],
)
def test_a_named_channel_is_used(report, words, route):
    (row,) = report("-b", "8M", "--tensors", 2, *words)["rows"]
    assert (row["route"], row["wrong"]) == (route, 0)


def test_shared_memory_takes_its_own_route(report):
    (row,) = report("-b", "8M", "--memory", "shared")["rows"]
    assert (row["route"], row["wrong"]) == ("shared", 0)


def test_unchecked_rows_claim_nothing(report):
    assert report("-b", 8, "-c", 0)["rows"][0]["wrong"] is None


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["-b", "8 cows"], 2, "not a whole amount"),
        (["-b", "-8"], 2, "not a whole amount"),
        (["-n", "0"], 2, "not between"),
        (["-f", "1"], 2, "not between"),
        (["--mode", "fast"], 2, "fast"),
        (["-b", "2M", "-e", "1M"], 1, "above -e"),
        (["-b", "1", "-e", "1G", "-i", "1"], 1, "rows"),
        (["-b", "1T"], 1, "cannot provide"),
        (["--device", "tpu"], 1, "not a device"),
        (["--target", "cuda:99"], 1, "cuda"),
        (["--memory", "vmm"], 1, "needs a GPU"),
        (["--channel", "pigeon"], 1, "basic"),
        (["--transport", "pigeon"], 1, "shm"),
        (["--connect", "pigeon://loft"], 1, "pigeon"),
    ],
)
def test_mistakes_are_named(perf, words, status, cause):
    assert cause in perf(*words, status=status).stderr


@pytest.mark.parametrize("words", [[], ["--channel", "basic"]])
def test_listener_is_closed_to_strangers(perf, start_listener, words):
    server, url = start_listener("sendrecv_perf", "--listen", "127.0.0.1", *words)
    assert "key" in perf("--connect", url.split("?")[0], "-b", 8, status=1).stderr
    assert "shm" in perf("--connect", url, "-b", 8, "--report").stdout
    assert server.wait(30) == 0


def relay(source, sink, flip_at):
    with contextlib.suppress(OSError):
        while data := bytearray(source.recv(65536)):
            if 0 <= flip_at < len(data):
                data[flip_at] ^= 1
            flip_at -= len(data)
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def test_a_wrong_byte_fails_both_sides(perf, start_listener):
    server, url = start_listener("sendrecv_perf", "--listen", "uv://127.0.0.1")
    address = urlsplit(url)

    def corrupt_one_byte():
        with (
            entrance.accept()[0] as client,
            socket.create_connection((address.hostname, address.port)) as onward,
        ):
            back = threading.Thread(target=relay, args=(onward, client, -1), daemon=True)
            back.start()
            relay(client, onward, 500_001)
            back.join()

    with socket.create_server(("127.0.0.1", 0)) as entrance:
        threading.Thread(target=corrupt_one_byte, daemon=True).start()
        detour = url.replace(address.netloc, f"127.0.0.1:{entrance.getsockname()[1]}")
        done = perf(
            *("--connect", detour, "--transport", "uv", "--channel", "basic"),
            *("-b", "1M", "-n", 1, "-w", 0, "--json"),
            status=1,
        )
    assert json.loads(done.stdout)["rows"][0]["wrong"] == 1
    assert server.wait(30) == 1
