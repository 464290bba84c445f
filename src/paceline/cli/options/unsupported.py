"""llama-server's other flags. A flag is ignored only if every answer is still what its user asked for."""

from paceline.cli.option import Unsupported


def _group(reason: str, *flags: str, refused: bool = False) -> list[Unsupported]:
    """Each flag's spellings end in a `?` for each value that it takes."""
    return [Unsupported(flag.rstrip(" ?"), flag.count("?"), reason, refused) for flag in flags]


def _scheduling(name: str, short: str = "") -> list[str]:
    """Returns a scheduling flag's four forms: for the target and the drafter, in narrow and wide passes."""
    spellings = {
        f"--{name}": "",
        f"--{name}-batch": "b",
        f"--spec-draft-{name} --{name}-draft": "d",
        f"--spec-draft-{name}-batch --{name}-batch-draft": "bd",
    }
    return [f"{short and short + suffix} {flags} ?".strip() for flags, suffix in spellings.items()]


_NGRAM_SIZES = [
    f"--spec-ngram{kind}-{name} ?"
    for kind in ("", "-simple", "-map-k", "-map-k4v")
    for name in ("size-n", "size-m", "min-hits")
]

# fmt: off
UNSUPPORTED = [
    *_group("Paceline has no video or speech",
            "--video-fps $VIDEO_FPS ?", "--video-timestamp-interval $VIDEO_TIMESTAMP_INTERVAL ?",
            "--video-ffmpeg-dir $VIDEO_FFMPEG_DIR ?", "--tts-lang ?", "--tts-voice ?"),
    *_group("a projector comes from a file (--mmproj), or with its model from the hub (-hf)",
            "-mmu --mmproj-url $MMPROJ_URL ?"),
    *_group("tiles are encoded one at a time, so that other answers go on between them",
            "--mtmd-batch-max-tokens $MTMD_BATCH_MAX_TOKENS ?"),
    *_group("a draft is one chain, sampled as the request is",
            "--spec-draft-sampling $SPEC_DRAFT_SAMPLING ?",
            "--spec-draft-p-split --draft-p-split $SPEC_DRAFT_P_SPLIT ?"),
    *_group("drafts are copied from the slot's own text by default, and the planner sets their length",
            "--spec-default", "--spec-ngram-mod-n-min ?", "--spec-ngram-mod-n-max ?",
            "--spec-ngram-mod-n-match ?", *_NGRAM_SIZES, "-lcs --lookup-cache-static ?",
            "-lcd --lookup-cache-dynamic ?"),
    *_group("the drafter runs on the target's threads",
            "-td --spec-draft-threads --threads-draft ?",
            "-tbd --spec-draft-threads-batch --threads-batch-draft ?"),
    *_group("threads are left to the system, which taskset, nice and chrt can instruct",
            *_scheduling("cpu-mask", "-C"), *_scheduling("cpu-range", "-Cr"), *_scheduling("cpu-strict"),
            *_scheduling("prio"), *_scheduling("poll")),
    *_group("libllama no longer needs it", "-dt --defrag-thold $DEFRAG_THOLD ?"),
    *_group("start-up always runs the passes that it needs, and requests are always timed",
            "--warmup / --no-warmup", "--perf $PERF / --no-perf"),
    *_group("only --models-max unloads a model", "--models-memory-margin $MODELS_MEMORY_MARGIN ?"),
    *_group("the listener is one event loop on a port of its own, and waits as long as the client does",
            "--threads-http $THREADS_HTTP ?", "-to --timeout $TIMEOUT ?", "--reuse-port $REUSE_PORT"),
    *_group("there are no properties to change", "--props $ENDPOINT_PROPS"),
    *_group("Paceline has a small page of its own, which runs no tools",
            "--path $STATIC_PATH ?", "--ui-config --webui-config $UI_CONFIG ?",
            "--ui-config-file --webui-config-file $UI_CONFIG_FILE ?",
            "--ui-mcp-proxy --webui-mcp-proxy $UI_MCP_PROXY / --no-ui-mcp-proxy --no-webui-mcp-proxy",
            "--ui-mcp-proxy-allow-private-urls $UI_MCP_PROXY_ALLOW_PRIVATE_URLS", "--tools $TOOLS ?",
            "--tools-runtime $TOOLS_RUNTIME ?", "--allow-unauthenticated-tools $ALLOW_UNAUTHENTICATED_TOOLS",
            "--mcp-servers-config $MCP_SERVERS_CONFIG ?", "--mcp-servers-json $MCP_SERVERS_JSON ?",
            "-ag --agent $AGENT / -no-ag --no-agent"),
    *_group("the log has one format, and holds no prompts",
            "--log-colors $LOG_COLORS ?", "--log-prefix $LOG_PREFIX / --no-log-prefix",
            "--log-timestamps $LOG_TIMESTAMPS / --no-log-timestamps",
            "--log-jsonl $LOG_JSONL / --no-log-jsonl",
            "--log-prompts-dir ?"),

    *_group("Paceline has no control vectors, and answers would differ without them",
            "--control-vector ?", "--control-vector-scaled ?", "--control-vector-layer-range ? ?",
            refused=True),
    *_group("a shared cache has no limit for each slot: give -np slots, and -c for all of them, with -no-kvu",
            "--kv-unified-per-slot $KV_UNIFIED_PER_SLOT ?", refused=True),
    *_group("models come from a file with its parts beside it (-m), or from the Hugging Face hub (-hf)",
            "-mu --model-url $MODEL_URL ?", "-dr --docker-repo $DOCKER_REPO ?", "--ple --shard $SHARD ?",
            refused=True),
    *_group("it stands for a model and its settings: name those with -hf and the other flags",
            "--embd-gemma-default", "--fim-qwen-1.5b-default", "--fim-qwen-3b-default",
            "--fim-qwen-7b-default", "--fim-qwen-7b-spec", "--fim-qwen-14b-spec", "--fim-qwen-30b-default",
            "--gpt-oss-20b-default", "--gpt-oss-120b-default", "--vision-gemma-4b-default",
            "--vision-gemma-12b-default", refused=True),
    *_group("Paceline reports only acceptance that happened",
            "--spec-synth-len $SPEC_SYNTH_LEN ?", "--spec-synth-rates $SPEC_SYNTH_RATES ?", refused=True),
    *_group("Paceline opens no tunnel", "--connect $CONNECT", "--connect-code $CONNECT_CODE ?", refused=True),
    *_group("models are in the Hugging Face cache, which `hf cache ls` lists", "-cl --cache-list",
            refused=True),
    *_group("Paceline has no completion script", "--completion-bash", refused=True),
]
# fmt: on
