"""Runs a .tflite file in LiteRT, with ulna as its delegate. Needs ai-edge-litert.

usage: python delegate.py MODEL.tflite
"""

import sys

import numpy as np
from ai_edge_litert.interpreter import Interpreter, load_delegate

import ulna

# With Arm NN, this call named libarmnnDelegate.so.
delegate = load_delegate(ulna.delegate_path(), {"backends": "CpuAcc,CpuRef", "logging-severity": "info"})
interpreter = Interpreter(model_path=sys.argv[1], experimental_delegates=[delegate])
interpreter.allocate_tensors()

for details in interpreter.get_input_details():
    interpreter.set_tensor(details["index"], np.ones(details["shape"], details["dtype"]))
interpreter.invoke()
for details in interpreter.get_output_details():
    print(details["name"], interpreter.get_tensor(details["index"]))
