"""The settings that put the further vendors on a scripted model. All of them speak chat completions."""

import subprocess

from tests.vendors.model import Model

API_KEY = "dummy-key-for-the-scripted-model"
MODELS = ("m", "m2")


def use_scripted_model(sandbox, vendor):
    """Configure a sandbox for this vendor, and return its model, which is also in `sandbox.models`."""
    if vendor not in sandbox.models:
        sandbox.models[vendor] = Model()
        _CONFIGURE[vendor](sandbox, f"{sandbox.models[vendor].url}/v1")
    return sandbox.models[vendor]


def _cline(sandbox, url):
    sandbox.env |= {"CLINE_API_KEY": API_KEY, "CLINE_PROVIDER": "openai-compatible", "CLINE_MODEL": "m"}
    command = ["cline", "auth", "-p", "openai-compatible", "-k", API_KEY, "-m", "m", "-b", url]
    subprocess.run(command, env=sandbox.env, cwd=sandbox.project, stdin=subprocess.DEVNULL, check=True)


def _copilot(sandbox, url):
    sandbox.env |= {
        "COPILOT_OFFLINE": "true",
        "COPILOT_AUTO_UPDATE": "false",
        "COPILOT_PROVIDER_BASE_URL": url,
        "COPILOT_PROVIDER_API_KEY": API_KEY,
        "COPILOT_MODEL": "m",
    }


def _kilo(sandbox, url):
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url, "apiKey": API_KEY}}
    provider["models"] = {name: {"name": name} for name in MODELS}
    sandbox.write(".config/kilo/kilo.json", {"model": "mock/m", "provider": {"mock": provider}})
    switched_on = "KILO_DISABLE_AUTOUPDATE", "KILO_DISABLE_MODELS_FETCH", "KILO_DISABLE_DEFAULT_PLUGINS"
    sandbox.env |= dict.fromkeys(switched_on, "1") | {"KILO_TELEMETRY_LEVEL": "off"}


def _kimi(sandbox, url):
    lines = ['default_model = "m"', "telemetry = false"]
    lines += ["[providers.mock]", 'type = "openai"', f'base_url = "{url}"', f'api_key = "{API_KEY}"']
    for name in MODELS:
        lines += [f"[models.{name}]", 'provider = "mock"', f'model = "{name}"', "max_context_size = 200000"]
    sandbox.write(".kimi-code/config.toml", "\n".join(lines) + "\n")


def _qwen(sandbox, url):
    sandbox.env |= {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": API_KEY, "OPENAI_MODEL": "m"}
    settings = {
        "security": {"auth": {"selectedType": "openai"}},
        "modelProviders": {"openai": [{"id": name, "envKey": "OPENAI_API_KEY", "baseUrl": url} for name in MODELS]},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False},
        "memory": {"enableManagedAutoMemory": False, "enableManagedAutoDream": False},
        "ui": {"enableFollowupSuggestions": False},
    }
    sandbox.write(".qwen/settings.json", settings)


def _vibe(sandbox, url):
    lines = ['active_model = "m"']
    lines += [f"enable_{feature} = false" for feature in ("telemetry", "auto_update", "update_checks")]
    lines += ["[[providers]]", 'name = "mock"', f'api_base = "{url}"', 'api_key_env_var = "MOCK_KEY"']
    for name in MODELS:
        lines += ["[[models]]", f'name = "{name}"', f'alias = "{name}"', 'provider = "mock"']
        lines += ["input_price = 1.0", "output_price = 1.0"]
    sandbox.write(".vibe/config.toml", "\n".join(lines) + "\n")


_CONFIGURE = {"cline": _cline, "copilot": _copilot, "kilo": _kilo, "kimi": _kimi, "qwen": _qwen, "vibe": _vibe}
