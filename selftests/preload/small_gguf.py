# SPDX-License-Identifier: MIT
"""Writes a model file that llama.cpp loads, for tests in which its output does not matter."""

import math
import os
import struct

WIDTH, HIDDEN, LAYERS, HEADS, CONTEXT = 512, 1024, 4, 8, 16384
UINT32, INT32, FLOAT32, STRING, ARRAY = 4, 5, 6, 8, 9


def encode(kind, value):
    if kind == STRING:
        return struct.pack("<Q", len(value.encode())) + value.encode()
    return struct.pack({UINT32: "<I", INT32: "<i", FLOAT32: "<f"}[kind], value)


def entry(key, kind, value):
    if not isinstance(value, list):
        return encode(STRING, key) + struct.pack("<I", kind) + encode(kind, value)
    items = b"".join(encode(kind, item) for item in value)
    return encode(STRING, key) + struct.pack("<IIQ", ARRAY, kind, len(value)) + items


def write_model(path):
    """A small Llama in GGUF version 3. Its weights are a hole in the file."""
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    kinds = [2, 3, 3] + [6] * 256
    entries = [
        entry("general.architecture", STRING, "llama"),
        entry("llama.context_length", UINT32, CONTEXT),
        entry("llama.embedding_length", UINT32, WIDTH),
        entry("llama.feed_forward_length", UINT32, HIDDEN),
        entry("llama.block_count", UINT32, LAYERS),
        entry("llama.attention.head_count", UINT32, HEADS),
        entry("llama.attention.layer_norm_rms_epsilon", FLOAT32, 1e-5),
        entry("tokenizer.ggml.model", STRING, "llama"),
        entry("tokenizer.ggml.tokens", STRING, tokens),
        entry("tokenizer.ggml.scores", FLOAT32, [0.0] * len(tokens)),
        entry("tokenizer.ggml.token_type", INT32, kinds),
    ]
    layer = dict.fromkeys(["attn_q", "attn_k", "attn_v", "attn_output"], (WIDTH, WIDTH))
    layer |= {"attn_norm": (WIDTH,), "ffn_norm": (WIDTH,), "ffn_down": (HIDDEN, WIDTH)}
    layer |= {"ffn_gate": (WIDTH, HIDDEN), "ffn_up": (WIDTH, HIDDEN)}
    shapes = {"token_embd": (WIDTH, len(tokens)), "output": (WIDTH, len(tokens))}
    shapes["output_norm"] = (WIDTH,)
    shapes |= {f"blk.{i}.{name}": shape for i in range(LAYERS) for name, shape in layer.items()}
    header = b"GGUF" + struct.pack("<IQQ", 3, len(shapes), len(entries)) + b"".join(entries)
    offset = 0
    for name, shape in shapes.items():
        is_half = len(shape) == 2
        header += encode(STRING, f"{name}.weight")
        header += struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, is_half, offset)
        offset += math.prod(shape) * (2 if is_half else 4)
    path.write_bytes(header)
    os.truncate(path, len(header) + -len(header) % 32 + offset)
