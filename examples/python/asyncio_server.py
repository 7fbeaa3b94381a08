"""An asyncio server that multiplies its clients' matrices by its weights.

Usage: python asyncio_server.py
"""

import asyncio
import multiprocessing

import numpy as np

import tensorpipe as tp

CLIENTS, REQUESTS = 3, 100
WEIGHTS = np.arange(64.0).reshape(8, 8)


async def serve(pipe: tp.Pipe) -> int:
    served = 0
    async with pipe:
        async for request in pipe:
            await pipe.asend({"id": request["id"], "outputs": request["inputs"] @ WEIGHTS})
            served += 1
    return served


def run_client(url: str) -> None:
    with tp.connect(url) as pipe:
        for number in range(REQUESTS):
            inputs = np.full((4, 8), float(number))
            pipe.send({"id": number, "inputs": inputs})
            np.testing.assert_array_equal(pipe.recv()["outputs"], inputs @ WEIGHTS)


async def main() -> None:
    spawn = multiprocessing.get_context("spawn")
    async with tp.listen() as listener:
        clients = [spawn.Process(target=run_client, args=(listener.url,)) for _ in range(CLIENTS)]
        for client in clients:
            client.start()
        sessions = [asyncio.create_task(serve(await listener.aaccept())) for _ in clients]
    print(f"Served {sum(await asyncio.gather(*sessions))} requests from {CLIENTS} clients.")


if __name__ == "__main__":
    asyncio.run(main())
