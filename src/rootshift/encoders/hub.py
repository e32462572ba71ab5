"""Fetching pretrained networks from Hugging Face."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from rootshift.errors import RootshiftError
from rootshift.isolation import quiet

HUB_PREFIXES = ("hf-hub:", "hf_hub:")
WEIGHTS_FILE = "model.safetensors"
# Some set this to years, to mean no limit. The hub's client overflows on more than 24 days.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 60 * 60)


def hub_file(repository: str, name: str) -> str:
    """The file's path. Once it is on disk, the network is not touched again."""
    repository, _, revision = repository.partition("@")
    where: dict[str, Any] = {"repo_id": repository, "filename": name, "revision": revision or None}

    def fetch() -> str:
        cached = try_to_load_from_cache(**where)
        return cached if isinstance(cached, str) else hf_hub_download(**where)

    return fetching(repository, fetch)


def hub_config(repository: str) -> tuple[str, dict[str, Any]]:
    """The name of a repository's timm architecture, and the settings of its input."""
    config = json.loads(Path(hub_file(repository, "config.json")).read_bytes())
    # A saved model is rebuilt from the architecture's name alone.
    if "architecture" not in config or config.get("model_args"):
        raise RootshiftError(
            f"{repository}: is not one of timm's architectures as it stands; load it in Python, "
            "and pass the module as the backbone"
        )
    return config["architecture"], config.get("pretrained_cfg", config)


def fetching(name: str, fetch: Callable[[], Any]) -> Any:
    try:
        with quiet("huggingface_hub"):  # It logs each retry, where one message will do.
            return fetch()
    except GatedRepoError as error:
        raise RootshiftError(
            f"{name} is a gated repository; accept its terms on huggingface.co and run "
            "`hf auth login`, or give a local file with --weights"
        ) from error
    except RepositoryNotFoundError as error:
        raise RootshiftError(f"{name}: no such repository, or it is private") from error
    except Exception as error:  # The HTTP clients' errors share no base class.
        raise RootshiftError(
            f"cannot fetch the weights of {name} ({type(error).__name__}); check the "
            "connection, or give a local file with --weights or --domain-weights"
        ) from error
