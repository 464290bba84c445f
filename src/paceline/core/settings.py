"""What a server was asked for. `None` means that Paceline chooses, and a `Layout` has what it chose."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from paceline.core.drafter_names import SPEC_TYPES
from paceline.core.requests import Grammar

# ggml's ids for the types that a KV cache may have.
CACHE_TYPES = {
    "f32": 0, "f16": 1, "bf16": 30, "q8_0": 8, "q5_1": 7, "q5_0": 6, "q4_1": 3, "q4_0": 2, "iq4_nl": 20,
    "f8_e4m3": 43,
}  # fmt: skip
FLOAT_CACHE_TYPES = ("f32", "f16", "bf16")
USUAL_BATCH_SIZE, USUAL_PASS_SIZE = 2048, 512
FLASH_ATTENTION = ("auto", "off", "on")
LOAD_MODES = ("auto", "none", "mmap", "mlock", "mmap+mlock", "dio")
SPLIT_MODES = ("none", "layer", "row", "tensor")
LAZY_MODES = ("off", "auto", "on")
NUMA_STRATEGIES = ("distribute", "isolate", "numactl")
ROPE_SCALINGS = {"none": 0, "linear": 1, "yarn": 2}
POOLINGS = ("none", "mean", "cls", "last", "rank")  # in libllama's order
REASONING_FORMATS = ("deepseek", "auto", "deepseek-legacy", "none")
EXPERTS = r"\.ffn_(up|down|gate|gate_up)_(ch)?exps"  # matches the names of the experts' weights
ALL_LAYERS = -1
MAX_DRAFT = 64
DRAFTERS = tuple(SPEC_TYPES)

Group = TypeVar("Group")


class Adapter(NamedTuple):
    """A LoRA file."""

    path: Path
    scale: float


class Files(NamedTuple):
    """The files that a source and the drafting flags turned out to mean."""

    name: str
    target: Path
    head: Path | None  # `target` itself for a built-in head
    draft_model: Path | None
    layer_drafter: Path | None = None
    projector: Path | None = None


class TensorOverride(NamedTuple):
    pattern: str  # a regular expression, searched for in a weight's name
    buffer_type: str


@dataclass(frozen=True)
class Source:
    """Where the model comes from, and what it is called."""

    model: Path | None = None
    hf_repo: str | None = None
    hf_file: str | None = None
    hf_token: str | None = field(default=None, repr=False)
    offline: bool = False
    alias: str | None = None
    other_aliases: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Loading:
    """How a file's weights are read, and what is applied to them."""

    mode: str = "auto"
    lazy_mode: str = "auto"
    check_tensors: bool = False
    repack: bool = True
    adapters: tuple[Adapter, ...] = ()
    metadata: Mapping[str, bool | int | float | str] = field(default_factory=dict)  # overrides the file's


@dataclass(frozen=True)
class Http:
    """The listener, who may call it, and its optional routes."""

    host: str = "127.0.0.1"
    port: int = 9931
    api_prefix: str = ""
    api_keys: tuple[str, ...] = field(default=(), repr=False)
    ssl_key: Path | None = None
    ssl_certificate: Path | None = None
    cors_origins: str = "localhost"
    cors_methods: str = "GET, POST, DELETE, OPTIONS"
    cors_headers: str = "*"
    cors_credentials: bool = True
    page: bool = True
    metrics: bool = False
    slots_route: bool = True
    ping_seconds: float | None = 30  # None: no pings


@dataclass(frozen=True)
class Log:
    """How much is logged, and where."""

    verbosity: int = 3
    file: Path | None = None
    label: str = ""  # in a router, the name that begins a model's lines


@dataclass(frozen=True)
class Deadlines:
    """How long a worker may be silent before the watchdog replaces it."""

    seconds: float = 10  # 0: only the deadlines below apply
    load_ms: int | None = None
    prefill_ms: int | None = None
    draft_ms: int | None = None
    verify_ms: int | None = None


@dataclass(frozen=True)
class Routing:
    """Which models are served, and when they are loaded and freed."""

    folder: Path | None = None
    preset: Path | None = None
    max_models: int = 4  # 0: no limit
    autoload: bool = True
    sleep_seconds: float | None = None  # None: never
    drain_seconds: float = 8


@dataclass(frozen=True)
class Compute:
    """What runs a pass, and how many tokens it takes."""

    threads: int | None = None
    batch_threads: int | None = None
    numa: str | None = None
    rpc_workers: tuple[str, ...] = ()  # host:port
    kernels: str = "auto"
    batch_size: int | None = None
    micro_batch_size: int | None = None
    continuous_batching: bool = True
    flash_attention: str = "auto"
    offloads_wide_passes: bool = True
    picks_on_gpu: bool = True
    expert_cache_mib: int | None = None
    expert_cache_cpu_share: float | None = None

    def pass_size(self, automatic: int = USUAL_PASS_SIZE) -> int:
        """Returns the most tokens in one pass."""
        batch_size = self.batch_size or (USUAL_BATCH_SIZE if self.micro_batch_size else automatic)
        return min(batch_size, self.micro_batch_size or automatic)


@dataclass(frozen=True)
class ContextSettings:
    """The target's cache, and how it is divided among the slots."""

    size: int | None = None
    slots: int | None = None
    unified: bool | None = None
    key_type: str = "f16"
    value_type: str = "f16"
    full_window_cache: bool = False
    cache_on_gpu: bool = True
    shift: bool = False
    n_keep: int = 0


@dataclass(frozen=True)
class Rope:
    """How positions are stretched. `None` keeps the file's value."""

    scaling: str | None = None
    freq_base: float | None = None
    freq_scale: float | None = None
    yarn_orig_ctx: int | None = None
    yarn_ext_factor: float | None = None
    yarn_attn_factor: float | None = None
    yarn_beta_fast: float | None = None
    yarn_beta_slow: float | None = None


@dataclass(frozen=True)
class PromptCache:
    """What is kept of earlier prompts."""

    is_enabled: bool = True
    ram_mib: int = 8192  # -1: no limit
    disk_mib: int = 32768  # -1: no limit, 0: nothing is read or written
    disk_days: float = 7
    max_checkpoints: int = 32
    checkpoint_min_step: int = 8192
    shortest_move: int = 0  # tokens; 0: only a prompt's start is reused
    slot_similarity: float = 0.1
    slot_folder: Path | None = None
    vacates_idle_slots: bool | None = None
    reads_ahead: bool = True


@dataclass(frozen=True)
class Placement:
    """Which devices hold a file's weights."""

    gpu_layers: int | None = None
    devices: tuple[str, ...] | None = None
    split_mode: str = "layer"
    tensor_split: tuple[float, ...] = ()
    main_gpu: int = 0
    tensor_overrides: tuple[TensorOverride, ...] = ()
    pins_weights: bool = True


class ExpertPlan(NamedTuple):
    """How a GPU works with experts that are in main memory, where no flag says."""

    pass_size: int = USUAL_PASS_SIZE
    cache_mib: int = 0
    cpu_share: float = 0  # of the cache's misses


USUAL_EXPERT_PLAN = ExpertPlan()


@dataclass(frozen=True)
class Layout:
    """The choices that decide how much memory a model takes, and on which devices."""

    placement: Placement
    n_slots: int
    n_cells: int
    unified: bool
    max_draft_length: int  # The contexts are shaped for it, and nothing else caps a draft at every depth.
    experts: ExpertPlan = USUAL_EXPERT_PLAN

    @property
    def slot_cells(self) -> int:
        return self.n_cells if self.unified else self.n_cells // self.n_slots


@dataclass(frozen=True)
class Fitting:
    """How a model that is too large is made to fit."""

    is_enabled: bool = True
    margins_mib: tuple[int, ...] = (1024,)
    min_context: int = 4096


@dataclass(frozen=True)
class Generation:
    """Defaults for a request's answer."""

    max_tokens: int | None = None
    sampling: Mapping[str, Any] = field(default_factory=dict)  # the fields of Sampling that flags set
    grammar: Grammar | None = None
    stop: tuple[str, ...] = ()
    shows_special: bool = False
    spm_infill: bool = False


@dataclass(frozen=True)
class ChatSettings:
    """How a conversation becomes a prompt, and how the reply is read."""

    jinja: bool = True
    template: str | None = None  # Jinja source, or the name of one of libllama's own
    template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    parses_replies: bool = True
    prefill_assistant: bool = True
    reasoning: bool | None = None
    reasoning_format: str = "deepseek"
    reasoning_effort: str | None = None
    reasoning_budget: int | None = None
    reasoning_budget_message: str = ""
    reasoning_preserve: bool | None = None  # None: only if the template has a switch for it


@dataclass(frozen=True)
class Drafting:
    """What drafts, how long its drafts may be, and the drafter's own context."""

    sources: tuple[str, ...] = DRAFTERS
    path: Path | None = None
    repo: str | None = None
    max_length: int | None = None
    hard_max_length: int | None = None  # caps every draft, whatever `max_length` is
    tail_max_length: int | None = None
    tail_depth: int = 16384
    max_depth: int = 0
    window: int = 4096
    vocabulary: int | None = None
    min_length: int = 0
    min_confidence: float = 0.0
    fixed: bool = False
    key_type: str | None = None
    value_type: str | None = None
    batch_size: int | None = None
    placement: Placement = Placement()  # only what the drafter's flags set; see `placement_beside`
    picks_on_gpu: bool = True

    @property
    def is_enabled(self) -> bool:
        has_a_length = self.max_length != 0 or self.tail_max_length
        return bool(self.sources and has_a_length and self.hard_max_length != 0)

    def placement_beside(self, target: Placement) -> Placement:
        """Where a drafter in a file of its own goes.

        Its layers and overrides are its own. Its devices are the target's unless a flag names others, and
        the rest always follows the target.
        """
        own = self.placement
        devices = target.devices if own.devices is None else own.devices
        return replace(
            target, gpu_layers=own.gpu_layers, devices=devices, tensor_overrides=own.tensor_overrides
        )


@dataclass(frozen=True)
class Media:
    """The projector, and where images and sounds may come from."""

    projector: Path | None = None
    has_projector: bool = True  # If so and none is named, one is looked for.
    is_on_gpu: bool = True
    device: str | None = None
    min_tokens: int | None = None
    max_tokens: int | None = None
    folder: Path | None = None
    fetches: bool = False
    fetches_private: bool = False


@dataclass(frozen=True)
class Embedding:
    """An encoder embeds without being asked to."""

    is_enabled: bool = False
    reranks: bool = False
    pooling: str | None = None
    normalisation: int = 2


@dataclass(frozen=True)
class Settings:
    source: Source = field(default_factory=Source)
    loading: Loading = field(default_factory=Loading)
    http: Http = field(default_factory=Http)
    log: Log = field(default_factory=Log)
    watchdog: Deadlines = field(default_factory=Deadlines)
    router: Routing = field(default_factory=Routing)
    compute: Compute = field(default_factory=Compute)
    context: ContextSettings = field(default_factory=ContextSettings)
    rope: Rope = field(default_factory=Rope)
    prompt_cache: PromptCache = field(default_factory=PromptCache)
    placement: Placement = field(default_factory=Placement)
    fitting: Fitting = field(default_factory=Fitting)
    generation: Generation = field(default_factory=Generation)
    chat: ChatSettings = field(default_factory=ChatSettings)
    drafting: Drafting = field(default_factory=Drafting)
    media: Media = field(default_factory=Media)
    embedding: Embedding = field(default_factory=Embedding)


def value_at(settings: Settings, path: str) -> Any:
    """The value at a dotted path, such as `drafting.placement.devices`."""
    return attrgetter(path)(settings)


def with_values(settings: Group, values: Mapping[str, object]) -> Group:
    """A copy of the settings, or of one group, with a new value at each dotted path."""
    changed: Any = settings
    for path, value in values.items():
        name, _, rest = path.partition(".")
        changed = replace(
            changed, **{name: with_values(getattr(changed, name), {rest: value}) if rest else value}
        )
    return cast(Group, changed)
