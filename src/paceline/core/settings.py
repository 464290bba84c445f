"""What a server was started with. `None` means that Paceline chooses."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from paceline.core.requests import Grammar

# ggml's ids for the types that a KV cache may have.
CACHE_TYPES = {
    "f32": 0, "f16": 1, "bf16": 30, "q8_0": 8, "q5_1": 7, "q5_0": 6, "q4_1": 3, "q4_0": 2, "iq4_nl": 20,
}  # fmt: skip
FLASH_ATTENTION = {"auto": -1, "off": 0, "on": 1}
LOAD_MODES = {"auto": -1, "none": 0, "mmap": 1, "mlock": 2, "mmap+mlock": 3, "dio": 4}
SPLIT_MODES = {"none": 0, "layer": 1, "row": 2, "tensor": 3}
LAZY_MODES = {"off": 0, "auto": 1, "on": 2}
NUMA_STRATEGIES = {"distribute": 1, "isolate": 2, "numactl": 3}
ROPE_SCALINGS = {"none": 0, "linear": 1, "yarn": 2}
REASONING_FORMATS = ("deepseek", "auto", "deepseek-legacy", "none")
EXPERTS = r"\.ffn_(up|down|gate|gate_up)_(ch)?exps"  # in the name of a weight
ALL_LAYERS = -1
MAX_DRAFT = 64
DRAFTERS = ("head", "model", "copies")


class Adapter(NamedTuple):
    """A LoRA file."""

    path: Path
    scale: float


class TensorOverride(NamedTuple):
    pattern: str  # a regular expression, searched for in a weight's name
    buffer_type: str


@dataclass(frozen=True)
class Settings:
    model: Path | None = None
    hf_repo: str | None = None
    hf_file: str | None = None
    hf_token: str | None = field(default=None, repr=False)
    offline: bool = False
    alias: str | None = None
    other_aliases: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    load_mode: str = "auto"
    lazy_mode: str = "auto"
    check_tensors: bool = False
    repack: bool = True
    adapters: tuple[Adapter, ...] = ()
    metadata: Mapping[str, bool | int | float | str] = field(default_factory=dict)  # replaces the header's

    host: str = "127.0.0.1"
    port: int = 9931
    metrics: bool = False
    slots_route: bool = True
    verbosity: int = 3
    log_file: Path | None = None
    api_keys: tuple[str, ...] = field(default=(), repr=False)
    api_prefix: str = ""
    ssl_key: Path | None = None
    ssl_certificate: Path | None = None
    cors_origins: str = "*"
    cors_methods: str = "GET, POST, DELETE, OPTIONS"
    cors_headers: str = "*"
    cors_credentials: bool = True
    page: bool = True
    ping_seconds: float | None = 30  # None: no pings
    sleep_seconds: float | None = None  # None: never

    drain_seconds: float = 8
    watchdog_seconds: float = 10  # 0: only the deadlines that follow
    watchdog_load_ms: int | None = None
    watchdog_prefill_ms: int | None = None
    watchdog_draft_ms: int | None = None
    watchdog_verify_ms: int | None = None
    models_folder: Path | None = None
    models_preset: Path | None = None
    models_max: int = 4  # 0: no limit
    models_autoload: bool = True

    threads: int | None = None
    batch_threads: int | None = None
    numa: str | None = None
    kernels: str = "auto"

    context_size: int | None = None
    slots: int | None = None
    unified_cache: bool | None = None
    batch_size: int = 2048
    micro_batch_size: int = 512
    continuous_batching: bool = True
    key_type: str = "f16"
    value_type: str = "f16"
    flash_attention: str = "auto"
    full_window_cache: bool = False
    context_shift: bool = False
    n_keep: int = 0

    rope_scaling: str | None = None
    rope_freq_base: float | None = None
    rope_freq_scale: float | None = None
    yarn_orig_ctx: int | None = None
    yarn_ext_factor: float | None = None
    yarn_attn_factor: float | None = None
    yarn_beta_fast: float | None = None
    yarn_beta_slow: float | None = None

    cache_prompt: bool = True
    cache_ram_mib: int = 8192  # -1: no limit
    max_checkpoints: int = 32
    checkpoint_min_step: int = 8192
    slot_similarity: float = 0.1
    slot_folder: Path | None = None

    gpu_layers: int | None = None
    devices: tuple[str, ...] | None = None
    split_mode: str = "layer"
    tensor_split: tuple[float, ...] = ()
    main_gpu: int = 0
    rpc_workers: tuple[str, ...] = ()  # host:port
    tensor_overrides: tuple[TensorOverride, ...] = ()
    expert_cache_mib: int = 0
    expert_cache_cpu_share: float | None = None
    cache_on_gpu: bool = True
    offloads_wide_passes: bool = True
    pins_weights: bool = True

    fit: bool = True
    fit_margins_mib: tuple[int, ...] = (1024,)
    fit_context: int = 4096

    max_tokens: int | None = None
    sampling: Mapping[str, Any] = field(default_factory=dict)  # the fields of Sampling that flags set
    grammar: Grammar | None = None
    stop: tuple[str, ...] = ()
    shows_special: bool = False
    spm_infill: bool = False

    jinja: bool = True
    chat_template: str | None = None  # Jinja source, or the name of one of libllama's own
    chat_template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    parses_chat: bool = True
    prefill_assistant: bool = True
    reasoning: bool | None = None
    reasoning_format: str = "deepseek"
    reasoning_effort: str | None = None
    reasoning_budget: int | None = None
    reasoning_budget_message: str = ""
    reasoning_preserve: bool = True

    drafters: tuple[str, ...] = DRAFTERS
    head: Path | None = None
    head_repo: str | None = None
    draft_max: int | None = None
    draft_cap: int | None = None  # on an automatic `draft_max`
    tail_max: int | None = None
    tail_depth: int = 16384
    draft_max_depth: int = 0
    draft_window: int = 4096
    draft_vocabulary: int | None = None
    draft_min: int = 0
    draft_min_confidence: float = 0.0
    draft_fixed: bool = False
    head_key_type: str | None = None
    head_value_type: str | None = None
    head_batch_size: int | None = None
    head_gpu_layers: int | None = None
    head_devices: tuple[str, ...] | None = None
    head_tensor_overrides: tuple[TensorOverride, ...] = ()
    head_picks_on_gpu: bool = True

    @property
    def may_draft(self) -> bool:
        return bool(self.drafters and (self.draft_max != 0 or self.tail_max))
