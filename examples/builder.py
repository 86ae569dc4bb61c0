"""Makes a network for exclusive or, layer by layer."""

import ulna
from ulna import layers

builder = ulna.Builder()
x = builder.input("bits", (None, 2))
x = builder.add(layers.FullyConnected(), x, [[1, 1], [1, 1]], [0, -1])
x = builder.add(layers.Activation("relu"), x)
builder.output("xor", builder.add(layers.FullyConnected(), x, [[1, -2]]))

model = ulna.load(builder)
print(model([[0, 0], [0, 1], [1, 0], [1, 1]]).ravel())
