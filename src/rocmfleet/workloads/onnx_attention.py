"""GroupQueryAttention between matrix products, run with the host's ONNX Runtime settings.

Usage: python onnx_attention.py SETTINGS_JSON
"""

from __future__ import annotations

import json
import sys
import tempfile
import time
from typing import Any

try:
    import numpy as np
    import onnxruntime
except ModuleNotFoundError as error:
    print("RESULT", json.dumps({"missing": error.name}))
    sys.exit(1)

CPU = "CPUExecutionProvider"
TOKENS, HEADS, SHARED_HEADS, HEAD_SIZE = 256, 8, 2, 64
WIDTH, SHARED_WIDTH = HEADS * HEAD_SIZE, SHARED_HEADS * HEAD_SIZE
FLOAT, INT32, FLOAT16 = 1, 6, 10  # ONNX's numbers for element types.
TOLERANCE = 3e-2


# The model is a few protobuf fields, written here so that hosts need not have the onnx package.
def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields: tuple[int, int | str | bytes]) -> bytes:
    encoded = b""
    for tag, value in fields:
        if isinstance(value, int):
            encoded += varint(tag << 3) + varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            encoded += varint(tag << 3 | 2) + varint(len(data)) + data
    return encoded


def node(operator: str, inputs: list[str], outputs: list[str], **attributes: int) -> bytes:
    domain = "com.microsoft" if operator == "GroupQueryAttention" else ""
    return message(
        *((1, name) for name in inputs),
        *((2, name) for name in outputs),
        *((3, outputs[0]), (4, operator), (7, domain)),
        *((5, message((1, name), (3, value), (20, 2))) for name, value in attributes.items()),
    )


def declared(name: str, element: int, shape: tuple[int, ...]) -> bytes:
    sizes = message(*((1, message((1, size))) for size in shape))
    return message((1, name), (2, message((1, message((1, element), (2, sizes))))))


def model(inputs: dict[str, Any], element: int) -> bytes:
    """GPU providers have the operator in half precision only, so the model casts to `element`."""
    weights = [name for name, value in inputs.items() if value.dtype == np.float32]
    nodes = [
        *(node("Cast", [name], [name + "_"], to=element) for name in weights),
        *(node("MatMul", ["x_", f"w{part}_"], [part]) for part in "qkv"),
        node(
            "GroupQueryAttention",
            ["q", "k", "v", "", "", "last", "total"],
            ["attended", "keys", "values"],
            num_heads=HEADS,
            kv_num_heads=SHARED_HEADS,
        ),
        node("MatMul", ["attended", "wo_"], ["y_"]),
        node("Cast", ["y_"], ["y"], to=FLOAT),
    ]
    graph = message(
        *((1, node) for node in nodes),
        (2, "attention"),
        *((11, declared(n, FLOAT if n in weights else INT32, v.shape)) for n, v in inputs.items()),
        (12, declared("y", FLOAT, (1, TOKENS, WIDTH))),
    )
    operator_sets = (message((1, ""), (2, 17)), message((1, "com.microsoft"), (2, 1)))
    return message((1, 8), (7, graph), *((8, operator_set) for operator_set in operator_sets))


def sample() -> dict[str, Any]:
    random = np.random.default_rng(0)
    widths = {"wq": WIDTH, "wk": SHARED_WIDTH, "wv": SHARED_WIDTH, "wo": WIDTH}
    return {
        "x": random.standard_normal((1, TOKENS, WIDTH), np.float32),
        **{n: random.standard_normal((WIDTH, w), np.float32) / 24 for n, w in widths.items()},
        "last": np.array([TOKENS - 1], np.int32),
        "total": np.array([TOKENS], np.int32),
    }


def infer(element: int, providers: list[str], level: str) -> tuple[Any, float, dict[str, str]]:
    inputs = sample()
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        options.enable_profiling, options.profile_file_prefix = True, folder + "/profile"
        session = onnxruntime.InferenceSession(model(inputs, element), options, providers)
        for _ in range(2):
            started = time.perf_counter()
            output = session.run(None, inputs)[0]
        seconds = time.perf_counter() - started
        with open(session.end_profiling()) as profile:
            events = [event.get("args", {}) for event in json.load(profile)]
    placed = {event["op_name"]: event["provider"] for event in events if "provider" in event}
    return output, seconds, placed


def main(settings_json: str) -> int:
    settings = json.loads(settings_json)
    providers = [name for name in settings["providers"] if name in onnxruntime.get_available_providers()]
    expected, cpu_seconds, _ = infer(FLOAT, [CPU], "ORT_DISABLE_ALL")
    computed, seconds, placed = infer(FLOAT16, providers, settings["graph_optimization_level"])
    error = float(np.nan_to_num(np.abs(computed - expected).max() / np.abs(expected).max(), nan=1e9))
    result = {
        "on_gpu": any(by != CPU for name, by in placed.items() if not name.startswith(("Cast", "Memcpy"))),
        "cpu_asked": settings["providers"] == [CPU],
        "version": onnxruntime.__version__,
        "error": error,
        "tolerance": TOLERANCE,
        "seconds": seconds,
        "speedup": cpu_seconds / seconds,
        "operators": placed,
    }
    print("RESULT", json.dumps(result))
    return 0 if (result["on_gpu"] or result["cpu_asked"]) and error <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
