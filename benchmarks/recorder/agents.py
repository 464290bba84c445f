"""How each agent is pointed at the scripted model alone, and what its tools are called."""

import json
from abc import ABC, abstractmethod
from pathlib import Path

from benchmarks.recorder.script import Delegate, Read, Run, Step
from paceline.tools.sweep.agent.sessions import Json

CONTEXT = 200_000  # tokens, as the agents are told
_KEPT = 100  # The recent tokens that a compaction leaves, which would otherwise be the whole short session.
_MODEL, _KEY = "scripted", "dummy"

Call = tuple[str, Json]


class Agent(ABC):
    name: str  # of its executable
    n_full = CONTEXT - 1000  # a prompt's tokens, after which it compacts

    @abstractmethod
    def set_up(self, home: Path, url: str) -> dict[str, str]:
        """Writes its settings into an empty home, and returns its variables."""

    @abstractmethod
    def arguments(self, prompt: str, *, continues: bool) -> list[str]: ...

    @abstractmethod
    def run(self, command: str) -> Call: ...

    def read(self, path: Path) -> Call:
        return self.run(f"cat {path.name}")

    def delegate(self, prompts: list[str]) -> list[list[Call]]:
        return []

    def calls_for(self, step: Step) -> list[list[Call]]:
        """Returns the calls of each reply that the step takes."""
        match step:
            case Read(path):
                return [[self.read(path)]]
            case Run(command):
                return [[self.run(command)]]
            case Delegate(prompts):
                return self.delegate(list(prompts))


def _write(path: Path, settings: Json) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(settings))


def _sub_agents(tool: str, kind: str, prompts: list[str], **more: object) -> list[list[Call]]:
    return [
        [(tool, {"description": "Check", "prompt": one, "subagent_type": kind, **more}) for one in prompts]
    ]


class OpenCode(Agent):
    name = "opencode"

    def set_up(self, home: Path, url: str) -> dict[str, str]:
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{url}/v1", "apiKey": _KEY},
            "models": {_MODEL: {"limit": {"context": CONTEXT, "output": 8192}}},
        }
        settings: Json = {
            "provider": {"local": provider},
            "enabled_providers": ["local"],
            "share": "disabled",
        }
        settings |= {"model": f"local/{_MODEL}", "compaction": {"preserve_recent_tokens": _KEPT}}
        _write(home / ".config/opencode/opencode.json", settings)
        unwanted = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
        return {f"OPENCODE_DISABLE_{name}": "1" for name in unwanted} | {"npm_config_offline": "true"}

    def arguments(self, prompt: str, *, continues: bool) -> list[str]:
        return ["run", *["--continue"] * continues, prompt]

    def run(self, command: str) -> Call:
        return "bash", {"command": command, "description": "Run it"}

    def read(self, path: Path) -> Call:
        return "read", {"filePath": str(path)}

    def delegate(self, prompts: list[str]) -> list[list[Call]]:
        return _sub_agents("task", "general", prompts)


class Pi(Agent):
    name = "pi"

    def set_up(self, home: Path, url: str) -> dict[str, str]:
        models = [{"id": _MODEL, "reasoning": True, "contextWindow": CONTEXT}]
        provider = {"baseUrl": f"{url}/v1", "api": "openai-completions", "apiKey": _KEY, "models": models}
        _write(home / ".pi/agent/models.json", {"providers": {"local": provider}})
        _write(home / ".pi/agent/settings.json", {"compaction": {"keepRecentTokens": _KEPT}})
        return {"PI_OFFLINE": "1", "PI_TELEMETRY": "0", "PI_SKIP_VERSION_CHECK": "1"}

    def arguments(self, prompt: str, *, continues: bool) -> list[str]:
        return ["--model", f"local/{_MODEL}", *["--continue"] * continues, "--print", prompt]

    def run(self, command: str) -> Call:
        return "bash", {"command": command}

    def read(self, path: Path) -> Call:
        return "read", {"path": str(path)}


class Codex(Agent):
    name = "codex"

    def set_up(self, home: Path, url: str) -> dict[str, str]:
        (home / ".codex").mkdir()
        (home / ".codex/config.toml").write_text(
            f"""
            model = "{_MODEL}"
            model_provider = "local"
            model_context_window = {CONTEXT}
            model_providers.local = {{name = "local", base_url = "{url}/v1", env_key = "LOCAL_KEY"}}
            sandbox_mode = "workspace-write"
            web_search = "disabled"
            check_for_update_on_startup = false
            analytics.enabled = false
            feedback.enabled = false
            features = {{plugins = false, apps = false}}
            """
        )
        return {"LOCAL_KEY": _KEY}

    def arguments(self, prompt: str, *, continues: bool) -> list[str]:
        return ["exec", *["resume", "--last"] * continues, prompt]

    def run(self, command: str) -> Call:
        return "exec_command", {"cmd": command}

    def delegate(self, prompts: list[str]) -> list[list[Call]]:
        """Its tool for waiting takes ids that the script cannot know, so it sleeps instead."""
        return [[("multi_agent_v1__spawn_agent", {"message": one}) for one in prompts], [self.run("sleep 9")]]


class ClaudeCode(Agent):
    name = "claude"

    def set_up(self, home: Path, url: str) -> dict[str, str]:
        unwanted = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER")
        server = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": _KEY, "ANTHROPIC_MODEL": _MODEL}
        return server | dict.fromkeys(unwanted, "1") | {"CLAUDE_CODE_AUTO_COMPACT_WINDOW": str(CONTEXT)}

    def arguments(self, prompt: str, *, continues: bool) -> list[str]:
        return ["--print", prompt, *["--continue"] * continues, "--allowedTools", "Bash,Read,Agent"]

    def run(self, command: str) -> Call:
        return "Bash", {"command": command}

    def read(self, path: Path) -> Call:
        return "Read", {"file_path": str(path)}

    def delegate(self, prompts: list[str]) -> list[list[Call]]:
        return _sub_agents("Agent", "general-purpose", prompts, run_in_background=False)


class QwenCode(Agent):
    name = "qwen"
    n_full = CONTEXT - 26_000  # It gives up on a context that is much fuller.

    def set_up(self, home: Path, url: str) -> dict[str, str]:
        settings = {
            "general": {"enableAutoUpdate": False},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "security": {"auth": {"selectedType": "openai"}},
            "model": {"generationConfig": {"contextWindowSize": CONTEXT}},
        }
        _write(home / ".qwen/settings.json", settings)
        return {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": _KEY, "OPENAI_MODEL": _MODEL}

    def arguments(self, prompt: str, *, continues: bool) -> list[str]:
        return ["--yolo", *["--continue"] * continues, "--prompt", prompt]

    def run(self, command: str) -> Call:
        return "run_shell_command", {"command": command}

    def read(self, path: Path) -> Call:
        return "read_file", {"file_path": str(path)}

    def delegate(self, prompts: list[str]) -> list[list[Call]]:
        return _sub_agents("agent", "general-purpose", prompts, run_in_background=False)


AGENTS = {agent.name: agent for agent in (OpenCode(), Pi(), Codex(), ClaudeCode(), QwenCode())}
