"""Timeouts, Ctrl-C, threads, futures, tags, the spill and asyncio."""

import asyncio
import concurrent.futures
import contextlib
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import LARGE, MiB, assert_same, descriptors, eventually, noise, send_back

import tensorpipe as tp


def test_timeouts(pair, echo):
    for call in (pair[1].recv, pair[1].peek):
        for timeout in (0, 0.02, -1):
            with pytest.raises(TimeoutError) as caught:
                call(timeout)
            assert caught.value.pending is None
    with pytest.raises(TypeError, match="timeout"):
        pair[1].recv("soon")
    assert echo(1) == 1


@pytest.mark.parametrize("wait", ["recv", "accept", "wait", "future", "connect"])
def test_ctrl_c(pair, echo, wait):
    with tp.listen() as listener:
        calls = {
            "recv": pair[0].recv,
            "accept": listener.accept,
            "wait": lambda: tp.wait(pair),
            "future": lambda: pair[0].irecv().result(),
            "connect": lambda: tp.connect(f"shm://nobody-{os.getpid()}", None),
        }
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            calls[wait]()
    assert echo(1) == 1


def read_when_told(pipe):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    pipe.send("deaf")
    signal.sigwait([signal.SIGUSR1])
    pipe.send(list(iter(lambda: pipe.recv()[0], None)))


def test_a_send_that_times_out_is_withdrawn_or_handed_back(peer):
    pipe, process = peer(read_when_told)
    pipe.recv()
    going, withdrawn = [], []
    for number in range(40):
        try:
            pipe.send((number, noise(MiB if number else LARGE)), 0.01)
            going.append(number)
        except TimeoutError as error:
            (going if error.pending else withdrawn).append(number)
    assert 0 in going
    assert withdrawn
    os.kill(process.pid, signal.SIGUSR1)
    pipe.send([None])
    assert pipe.recv() == going


def send_numbered(pipe, count):
    for number in range(count):
        pipe.send(np.full(LARGE, number, np.uint8))


@pytest.mark.parametrize("into", ["never", "always", "sometimes"])
def test_timeouts_in_mid_message_lose_and_tear_nothing(peer, into):
    pipe, _ = peer(send_numbered, 20)
    chance = random.Random(0)
    buffer = np.empty(LARGE, np.uint8)
    got, timeouts = [], 0
    while len(got) < 20:
        fill = into == "always" or (into == "sometimes" and chance.random() < 0.5)
        try:
            array = pipe.recv(chance.random() / 2000, into=buffer if fill else None)
        except TimeoutError:
            timeouts += 1
        else:
            assert (array is buffer) == fill
            got.append((array.min(), array.max()))
    assert got == [(number, number) for number in range(20)]
    assert timeouts


def test_threads_share_a_pipe(pair):
    def send(thread):
        for number in range(200):
            pair[0].send((thread, number, np.full(1 if number % 50 else 3 * MiB, number, "u1")))

    def receive():
        messages = (pair[1].recv(60) for _ in range(200))
        return [(thread, number) for thread, number, array in messages if (array == number).all()]

    with ThreadPoolExecutor(8) as threads:
        receivers = [threads.submit(receive) for _ in range(4)]
        list(threads.map(send, range(4)))
        got = sorted(pair for receiver in receivers for pair in receiver.result())
    assert got == [(thread, number) for thread in range(4) for number in range(200)]


def test_futures_finish_in_order_with_nobody_waiting(pair):
    receives = [pair[1].irecv() for _ in range(1000)]
    called = threading.Event()
    receives[-1].add_done_callback(lambda _: called.set())
    sends = [pair[0].isend((n, np.ones(1 if n % 400 else LARGE, "u1"))) for n in range(1000)]
    assert not concurrent.futures.wait(sends + receives, 60).not_done
    assert called.wait(10)
    assert [future.result()[0] for future in receives] == list(range(1000))


def test_a_cancelled_or_timed_out_future_loses_nothing(pair):
    cancelled, kept = pair[1].irecv(), pair[1].irecv()
    assert cancelled.cancel()
    with pytest.raises(concurrent.futures.CancelledError):
        cancelled.result()
    with pytest.raises(TimeoutError):
        kept.result(0.01)
    pair[0].send(1)
    assert kept.result() == 1
    assert not kept.cancel()


def test_a_dropped_future_and_pipe_still_send():
    with tp.listen() as listener:
        tp.connect(listener.url).isend(noise(LARGE))
        with listener.accept() as pipe:
            assert_same(list(pipe), [noise(LARGE)])


def test_wait(connect_pair):
    senders, receivers = zip(*(connect_pair() for _ in range(3)), strict=True)
    assert tp.wait(receivers, 0.02) == []
    senders[1].send(1)
    assert tp.wait(receivers) == tp.wait(receivers, 0) == [receivers[1]]
    assert [pipe.poll() for pipe in receivers] == [False, True, False]
    assert receivers[1].recv() == 1
    senders[2].close()
    assert tp.wait(receivers) == [receivers[2]]
    with tp.listen() as listener, tp.connect(listener.url):
        assert tp.wait([receivers[0], listener]) == [listener]
        listener.accept(0).close()


def test_tags(pair):
    sender, receiver = pair
    sends = [sender.isend((n, noise(LARGE if n == 1 else 8)), tag=n % 3) for n in range(6)]
    assert [receiver.recv(tag=tag)[0] for tag in (2, 2, 0, 1, 1, 0)] == [2, 5, 0, 1, 4, 3]
    assert [future.result() for future in sends] == [None] * 6
    assert receiver.info().counters["spilled_bytes"] == 0


def test_unmatched_tags_fill_the_spill_and_no_more(pair, limits):
    limits(spill_bytes=LARGE)
    sender, receiver = pair
    for number in range(3):
        sender.isend(np.full(LARGE, number, np.uint8))
    sender.isend("behind", tag=1)
    with pytest.raises(BufferError, match="spill_bytes"):
        receiver.recv(tag=1)
    assert LARGE <= tp.memory_usage().spill < 2 * LARGE
    assert [receiver.recv()[0] for _ in range(3)] == [0, 1, 2]
    assert receiver.recv(tag=1) == "behind"


def test_a_receiver_that_does_not_read_pushes_back_in_the_end(pair, limits):
    limits(spill_bytes=2 * LARGE)
    array = noise(LARGE)
    with pytest.raises(TimeoutError):
        for _ in range(10):
            pair[0].send(array, 1)
    assert tp.memory_usage().spill < 4 * LARGE


def send_first(pipe):
    pipe.send(noise(LARGE, 1))
    pipe.send(noise(LARGE, 2))
    pipe.send([int(pipe.recv().sum()) for _ in range(2)])


def test_both_sides_send_before_either_receives(peer):
    pipe, _ = peer(send_first)
    pipe.send(noise(LARGE, 3))
    pipe.send(noise(LARGE, 4))
    assert_same(pipe.recv(into=np.empty(LARGE, np.uint8)), noise(LARGE, 1))
    assert_same(pipe.recv(), noise(LARGE, 2))
    assert pipe.recv() == [int(noise(LARGE, seed).sum()) for seed in (3, 4)]


def by_callback(future):
    called = threading.Event()
    future.add_done_callback(lambda _: called.set())
    assert called.wait(20)


def by_callback_despite_a_timeout(future):
    called = threading.Event()
    future.add_done_callback(lambda _: called.set())
    with contextlib.suppress(TimeoutError):
        future.result(0.002)
    assert called.wait(20)


def by_polling_result(future):
    def finished():
        with contextlib.suppress(TimeoutError):
            return future.result(0) is None

    eventually(finished)


def by_awaiting(wrap):
    async def main(future):
        await asyncio.wait_for(wrap(future), 20)

    return lambda future: asyncio.run(main(future))


WAYS_TO_WAIT = {
    "result": lambda future: future.result(20),
    "await": by_awaiting(lambda future: future),
    "wrap_future": by_awaiting(asyncio.wrap_future),
    "wait": lambda future: concurrent.futures.wait([future], 20).done.pop(),
    "as_completed": lambda future: next(concurrent.futures.as_completed([future], 20)),
    "callback": by_callback,
    "callback_and_timeout": by_callback_despite_a_timeout,
    "polling_done": lambda future: eventually(future.done),
    "polling_result": by_polling_result,
}


def isend_first(pipe, way):
    sends = [pipe.isend(noise(LARGE, seed)) for seed in range(2)]
    WAYS_TO_WAIT[way](sends[-1])
    for seed in range(2):
        assert_same(pipe.recv(20), noise(LARGE, seed))
    pipe.send("received")
    assert pipe.recv(20) == "received"


@pytest.mark.parametrize("way", WAYS_TO_WAIT)
def test_both_sides_wait_for_an_isend_before_either_receives(peer, way):
    pipe, _ = peer(isend_first, way)
    isend_first(pipe, way)


def test_an_isend_that_nobody_waits_for_takes_nothing_in(pair):
    sending = pair[0].isend(noise(LARGE))
    time.sleep(0.2)
    assert pair[1].info().counters["spilled_bytes"] == 0
    assert_same(pair[1].recv(), noise(LARGE))
    sending.result()


def test_a_send_that_has_timed_out_takes_nothing_more_in(pair):
    with pytest.raises(TimeoutError):
        pair[0].send(noise(LARGE), 0)
    time.sleep(0.2)
    assert pair[1].info().counters["spilled_bytes"] == 0


def test_futures_are_pushed_back_by_a_full_spill_until_it_has_room(pair, limits):
    limits(spill_bytes=2 * LARGE)
    sends = [pair[0].isend(np.full(LARGE, number, np.uint8)) for number in range(4)]
    eventually(sends[1].done)
    assert not concurrent.futures.wait(sends[2:], 0.3).done
    assert pair[1].info().counters["spilled_bytes"] < 3 * LARGE
    limits(spill_bytes=8 * LARGE)
    assert not concurrent.futures.wait(sends, 20).not_done
    assert [pair[1].recv()[0] for _ in sends] == [0, 1, 2, 3]


def ring_member(control, number):
    with tp.listen() as listener:
        control.send(listener.url)
        with tp.connect(control.recv()) as following, listener.accept() as preceding:
            following.send(np.full(LARGE, number, np.uint8))
            control.send(int(preceding.recv().max()))


def test_a_ring_of_three_sends_before_any_receives(peer):
    pipes = [peer(ring_member, number)[0] for number in range(3)]
    urls = [pipe.recv() for pipe in pipes]
    for number, pipe in enumerate(pipes):
        pipe.send(urls[(number + 1) % 3])
    assert [pipe.recv(60) for pipe in pipes] == [2, 0, 1]


def test_asyncio_serves_and_lets_other_tasks_run():
    async def serve(listener):
        async with await listener.aaccept() as pipe:
            async for message in pipe:
                await pipe.asend(message)

    async def main():
        with tp.listen() as listener:
            server = asyncio.create_task(serve(listener))
            await asyncio.sleep(0.01)
            with tp.connect(listener.url) as pipe:
                for nest in (1, noise(LARGE), "three"):
                    await pipe.asend(nest)
                    assert_same(await pipe.arecv(), nest)
                await pipe.isend(4)
                assert await pipe.irecv() == 4
            await server

    asyncio.run(main())


def test_tasks_on_both_sides_send_before_either_receives(pair):
    async def side(pipe, seed):
        await pipe.asend(noise(LARGE, seed))
        assert_same(await pipe.arecv(), noise(LARGE, 1 - seed))

    async def main():
        await asyncio.gather(side(pair[0], 0), side(pair[1], 1))

    asyncio.run(main())


def test_tasks_cancelled_in_mid_message_lose_and_tear_nothing(peer):
    pipe, _ = peer(send_numbered, 20)
    chance = random.Random(0)

    async def main():
        got = []
        while len(got) < 20:
            task = asyncio.create_task(pipe.arecv())
            await asyncio.sleep(chance.random() / 200)
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                array = await task
                got.append((array.min(), array.max()))
        return got

    assert asyncio.run(main()) == [(number, number) for number in range(20)]


def test_a_cancelled_accept_keeps_the_peer():
    async def main(listener):
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(listener.aaccept(), 0.01)
        tp.connect(listener.url).send(1)
        return (await listener.aaccept()).recv()

    with tp.listen() as listener:
        assert asyncio.run(main(listener)) == 1


def test_event_loops_leave_no_descriptor(peer):
    pipe, _ = peer(send_back)

    async def exchange():
        receiving = asyncio.create_task(pipe.arecv())
        await asyncio.sleep(0)
        await pipe.asend(1)
        assert await receiving == 1

    asyncio.run(exchange())
    before = descriptors()
    for _ in range(20):
        asyncio.run(exchange())
    eventually(lambda: descriptors() <= before)


def test_waiting_releases_the_gil(pair):
    with ThreadPoolExecutor() as threads:
        receiving = threads.submit(pair[1].recv)
        time.sleep(0.05)
        pair[0].send(1)
        assert receiving.result(10) == 1


def test_cancelling_a_task_that_awaits_a_future_loses_no_message(pair):
    async def main():
        async def receive():
            return await pair[1].irecv()

        task = asyncio.create_task(receive())
        await asyncio.sleep(0.01)
        pair[0].send("kept")
        time.sleep(0.05)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert pair[1].recv(10) == "kept"


def test_sides_that_both_await_a_large_isend_finish(pair):
    async def exchange(pipe):
        await pipe.isend(noise(LARGE))
        return await pipe.arecv()

    async def main():
        return await asyncio.wait_for(asyncio.gather(*map(exchange, pair)), 30)

    assert_same(asyncio.run(main()), [noise(LARGE)] * 2)


def test_quick_answers_do_not_starve_other_tasks(peer):
    pipe, _ = peer(send_back)

    async def main():
        other = asyncio.create_task(asyncio.sleep(0.01))
        while not other.done():
            await pipe.asend(1)
            assert await pipe.arecv() == 1

    asyncio.run(main())


def test_waiting_for_a_lone_pipe_takes_none_of_its_messages(pair):
    pair[0].send(1)
    assert tp.wait(pair[1], 10) == [pair[1]]
    assert pair[1].recv(0) == 1


def test_a_refused_message_does_not_keep_its_pipe_ready(pair):
    pair[0].send(range(3), allow_pickle=True)
    with pytest.raises(TypeError, match="allow_pickle"):
        pair[1].recv(10)
    assert tp.wait([pair[1]], 0.05) == []
    pair[0].send("next")
    assert tp.wait([pair[1]], 10) == [pair[1]]
    assert pair[1].recv(10) == "next"
