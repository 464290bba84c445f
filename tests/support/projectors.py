"""Tiny random-weight projectors for the models in `tiny`, and pictures and sounds for them."""

import base64
import io
import wave

import gguf
import numpy as np
from PIL import Image

from paceline.core.media import Medium
from support import tiny
from support.tiny import WIDTH, noise


class _Projector:
    """It has one block, under the prefix `v` for vision or `a` for audio."""

    def __init__(self, path, kind, modality, **sizes):
        self.out = out = gguf.GGUFWriter(path, "clip")
        out.add_string("clip.projector_type", kind)
        out.add_bool(f"clip.has_{modality}_encoder", True)
        out.add_bool("clip.use_gelu", True)
        out.add_float32(f"clip.{modality}.attention.layer_norm_epsilon", 1e-6)
        usual = {"embedding_length": WIDTH, "feed_forward_length": 2 * WIDTH, "projection_dim": WIDTH}
        for name, size in (usual | {"block_count": 1, "attention.head_count": 2} | sizes).items():
            out.add_uint32(f"clip.{modality}.{name}", size)
        for name in ("mean", "std") if modality == "vision" else ():
            out.add_array(f"clip.vision.image_{name}", [0.5] * 3)
        at = f"{modality[0]}.blk.0."
        for name in ("ln1", "ln2"):
            self.add(f"{at}{name}.weight", np.ones(WIDTH))
            self.add(f"{at}{name}.bias", np.zeros(WIDTH))
        for name in ("attn_q", "attn_k", "attn_v", "attn_out"):
            self.linear(at + name, WIDTH, WIDTH, has_bias=(modality, name) != ("audio", "attn_k"))
        self.linear(at + "ffn_up", 2 * WIDTH, WIDTH)
        self.linear(at + "ffn_down", WIDTH, 2 * WIDTH)

    def add(self, name, values, kind=np.float32):
        self.out.add_tensor(name, np.ascontiguousarray(values, kind))

    def random(self, name, n_out, *shape, kind=np.float32):
        self.add(name, noise(name, n_out, np.prod(shape)).reshape(n_out, *shape), kind)

    def linear(self, name, n_out, n_in, *, has_bias=True):
        self.random(f"{name}.weight", n_out, n_in)
        if has_bias:
            self.add(f"{name}.bias", np.zeros(n_out))


def qwen(path, width=WIDTH, *, aborts=False):
    """An image has a token for each 28 by 28 pixels, which a target with M-RoPE lays out in two axes."""
    model = _Projector(path, "qwen2vl_merger", "vision", image_size=112, patch_size=14, projection_dim=width)
    for name in ("v.patch_embd.weight", "v.patch_embd.weight.1"):
        model.random(name, WIDTH, 3, 14, 14)
    if aborts:
        model.add("v.patch_embd.bias", np.zeros(WIDTH))
    model.linear("mm.0", 4 * WIDTH, 4 * WIDTH)
    model.linear("mm.2", width, 4 * WIDTH)
    return tiny.write(model.out)


def gemma(path):
    """An image has 16 tokens, which see one another both ways."""
    model = _Projector(path, "gemma3", "vision", image_size=128, patch_size=8)
    model.random("v.patch_embd.weight", WIDTH, 3, 8, 8)
    model.random("v.position_embd.weight", 256, WIDTH)
    model.random("mm.input_projection.weight", WIDTH, WIDTH)
    model.add("mm.soft_emb_norm.weight", np.ones(WIDTH))
    return tiny.write(model.out)


def whisper(path):
    """A sound has 750 tokens for each 30 seconds."""
    model = _Projector(path, "qwen2a", "audio", num_mel_bins=128)
    for number, n_in in ((1, 128), (2, WIDTH)):
        model.random(f"a.conv1d.{number}.weight", WIDTH, n_in, 3, kind=np.float16)
        model.add(f"a.conv1d.{number}.bias", np.zeros((WIDTH, 1)))
    model.random("a.position_embd.weight", 1500, WIDTH)
    model.linear("mm.a.fc", WIDTH, WIDTH)
    return tiny.write(model.out)


def picture(seed, size=(224, 168)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)).resize(size, 0)


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def image(seed, size=(224, 168)):
    return Medium("image", saved(picture(seed, size)))


def tone(hertz, seconds=1):
    with wave.open(file := io.BytesIO(), "wb") as out:
        out.setparams((1, 2, 8000, 0, "NONE", ""))
        out.writeframes(
            (9000 * np.sin(np.arange(8000 * seconds) * hertz * np.pi / 4000)).astype("<i2").tobytes()
        )
    return file.getvalue()


def in_base64(data):
    return base64.b64encode(data).decode()


def data_url(data, label="image/png"):
    return f"data:{label};base64,{in_base64(data)}"
