"""Times TFLite files through LiteRT with ulna's delegate, beside ulna alone.

usage: delegated.py MODEL.tflite...
"""

import statistics
import sys
import timeit
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, load_delegate

import ulna

ROUNDS, RUNS = 30, 10


def race(path: str, threads: int) -> list[float]:
    """The median milliseconds alone, and through the interpreter with its copies in and out."""
    model = ulna.load(path, threads=threads)
    delegate = load_delegate(ulna.delegate_path(), {"number-of-threads": threads})
    interpreter = Interpreter(model_path=path, experimental_delegates=[delegate])
    interpreter.allocate_tensors()
    feeds = {it["index"]: np.ones(it["shape"], it["dtype"]) for it in interpreter.get_input_details()}
    outputs = [it["index"] for it in interpreter.get_output_details()]

    def delegated() -> object:
        for index, array in feeds.items():
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    runners = (lambda: model(*feeds.values()), delegated)
    rounds = [[timeit.timeit(runner, number=RUNS) for runner in runners] for _ in range(ROUNDS)]
    return [statistics.median(seconds) / RUNS * 1e3 for seconds in zip(*rounds, strict=True)]


if __name__ == "__main__":
    print("| Model | Threads | ulna, ms | Delegate, ms | Ratio |\n|---|---|---|---|---|")
    for path in sys.argv[1:]:
        for threads in (1, 2):
            alone, through = race(path, threads)
            print(f"| {Path(path).stem} | {threads} | {alone:.2f} | {through:.2f} | {through / alone:.2f} |")
