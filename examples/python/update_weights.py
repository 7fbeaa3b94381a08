"""A trainer updates the weights of a GPT-2 that is serving in another process.

Usage: python update_weights.py [MODEL]
MODEL is a Hugging Face name or a folder. Needs the transformers package.
"""

import argparse
import multiprocessing
import time
from typing import Any

import torch
from transformers import GPT2LMHeadModel

import tensorpipe as tp

STEPS = 2


def logits_of(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    with torch.no_grad():
        return model.eval()(tokens).logits


def serve(url: str, name: str) -> None:
    model = GPT2LMHeadModel.from_pretrained(name)
    with tp.connect(url) as pipe:
        pipe.send("ready")
        while "stop" not in (head := pipe.peek()):
            if "weights" in head:
                # The bytes land in the model's own parameters.
                pipe.send(pipe.recv(into={"weights": model.state_dict()})["step"])
            else:
                pipe.send(logits_of(model, pipe.recv()["tokens"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="openai-community/gpt2")
    name = parser.parse_args().model

    model = GPT2LMHeadModel.from_pretrained(name)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    tokens = torch.arange(16).unsqueeze(0)

    with tp.listen() as listener:
        server = multiprocessing.get_context("spawn").Process(
            target=serve, args=(listener.url, name), daemon=True
        )
        server.start()
        pipe = listener.accept(timeout=300)

    with pipe:
        pipe.recv()
        for step in range(1, STEPS + 1):
            model.train()(tokens, labels=tokens).loss.backward()
            optimizer.step()
            optimizer.zero_grad()

            began = time.perf_counter()
            pipe.send({"step": step, "weights": model.state_dict()})
            pipe.recv()
            took = time.perf_counter() - began

            pipe.send({"tokens": tokens})
            torch.testing.assert_close(pipe.recv(), logits_of(model, tokens), rtol=0, atol=0)
            print(f"Step {step}: updated in {took * 1e3:.0f} ms, and the logits are equal.")
        pipe.send({"stop": True})
    server.join()


if __name__ == "__main__":
    main()
