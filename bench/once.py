"""Runs a model once on a peer, from files to a file, as `ulna run` does."""

import argparse
import importlib
from pathlib import Path

import numpy as np

from engines import ENGINES, PEERS, Job, keep_peers_offline


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=PEERS)
    parser.add_argument("model", type=Path)
    parser.add_argument("inputs", type=Path, help="a .npz file, in the model's order")
    parser.add_argument("-o", dest="output", type=Path, required=True, help="a .npy file for the first output")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    keep_peers_offline()
    engine = ENGINES[arguments.engine]
    importlib.import_module(engine.module)
    job = Job(arguments.model, list(np.load(arguments.inputs).values()), arguments.threads, "f32")
    np.save(arguments.output, engine.load(job).run()[0])


if __name__ == "__main__":
    main()
