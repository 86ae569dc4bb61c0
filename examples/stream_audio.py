"""Says when speech starts and stops, 32 ms at a time: stream_audio.py silero_vad.onnx sound.wav

The model is Silero VAD, version 5. The sound has one channel of 16 bits at 16 kHz.
"""

import sys
import wave

import numpy as np

import ulna

RATE, CHUNK, CONTEXT = 16000, 512, 64

if len(sys.argv) != 3:
    sys.exit(__doc__)
# ulna feeds the output stateN back as the input state. Each stream has a session of its own.
stream = ulna.load(sys.argv[1], threads=1, state={"stateN": "state"}, constants={"sr": RATE}).session()

with wave.open(sys.argv[2]) as sound:
    if (sound.getnchannels(), sound.getsampwidth(), sound.getframerate()) != (1, 2, RATE):
        sys.exit(__doc__)
    # The model wants the end of the last chunk in front of each new one.
    window = np.zeros((1, CONTEXT + CHUNK), np.float32)
    was_speech = False
    while len(chunk := np.frombuffer(sound.readframes(CHUNK), np.int16)) == CHUNK:
        window[0, :CONTEXT] = window[0, -CONTEXT:]
        window[0, CONTEXT:] = chunk / 32768
        is_speech = stream(window).item() > 0.5
        if is_speech != was_speech:
            print(f"{sound.tell() / RATE:.2f} s:", "speech" if is_speech else "silence")
        was_speech = is_speech
