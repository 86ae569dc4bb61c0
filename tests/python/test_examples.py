"""The examples in Python. CTest runs those in C and C++."""

import runpy
import sys
import wave

import pytest


@pytest.fixture
def example(root, capsys, monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(root / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_classify(example):
    assert example("classify.py") == "this is a 7\n"


def test_builder(example):
    assert example("builder.py") == "[0. 1. 1. 0.]\n"


def test_stream_audio_finds_speech_between_two_silences(example, shared, tmp_path):
    with wave.open(str(shared / "samples/speech.wav")) as speech, wave.open(str(tmp_path / "s.wav"), "wb") as padded:
        padded.setparams(speech.getparams())
        second = bytes(2 * 16000)
        padded.writeframes(second + speech.readframes(speech.getnframes()) + second)
        end = 1 + speech.getnframes() / 16000
    lines = example("stream_audio.py", shared / "models/silero_vad.onnx", tmp_path / "s.wav").splitlines()
    changes = [line.split(" s: ") for line in lines]
    assert [changes[0][1], changes[-1][1]] == ["speech", "silence"]
    assert all(1 < float(time) < end + 0.3 for time, _ in changes)
