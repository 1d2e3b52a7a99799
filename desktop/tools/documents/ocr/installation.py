"""Adds and removes recognition languages. These functions block."""

import shutil
import tempfile
from pathlib import Path

lazy import httpx2

from desktop.agent.tool import ToolError
from desktop.common.http import ProxyConfigError, create_client, describe_connection_error
from desktop.tools.documents.ocr.languages import (
    LANGUAGE_NAMES,
    MODEL_SUFFIX,
    LanguageSet,
    get_built_in_model_path,
    get_language_directory,
)
from desktop.tools.documents.worker import DocumentParseError, run_in_worker
lazy from desktop.tools.documents.ocr.engine import load_api

MODEL_BASE_URL = "https://raw.githubusercontent.com/tesseract-ocr/tessdata_fast/4.1.0"
MAX_MODEL_BYTES = 50_000_000


def install_language(code: str) -> None:
    """Download the model for `code`, and activate it only if Tesseract can load it. Raises ToolError on failure."""
    directory = get_language_directory()
    name = LANGUAGE_NAMES[code]
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory) as staging_directory:
            model_path = Path(staging_directory, code + MODEL_SUFFIX)
            _download_file(f"{MODEL_BASE_URL}/{model_path.name}", model_path)
            run_in_worker(None, _verify_model, LanguageSet(staging_directory, (code,)))
            # Tesseract loads all of its languages from one directory.
            for path in (Path(shutil.copy(get_built_in_model_path(), staging_directory)), model_path):
                path.replace(directory / path.name)
    except httpx2.HTTPStatusError as error:
        raise ToolError(f"{name} was not added: the server answered {error.response.status_code}. Try later.") from None
    except (httpx2.HTTPError, ProxyConfigError) as error:
        remedy = describe_connection_error(error) or "Check the connection and try again."
        raise ToolError(f"{name} could not be downloaded. {remedy}") from None
    except DocumentParseError:
        raise ToolError(f"{name} arrived damaged, so it was not added. Try again.") from None
    except OSError as error:
        raise ToolError(f"{name} cannot be saved in {directory}: {error.strerror}.") from None


def remove_language(code: str) -> None:
    (get_language_directory() / (code + MODEL_SUFFIX)).unlink(missing_ok=True)


def _download_file(url: str, path: Path) -> None:
    with (
        create_client(url, follow_redirects=True, timeout=30) as client,
        client.stream("GET", url) as response,
        path.open("wb") as file,
    ):
        for chunk in response.raise_for_status().iter_bytes():
            file.write(chunk)
            if file.tell() > MAX_MODEL_BYTES:
                raise DocumentParseError(f"the response is over {MAX_MODEL_BYTES} bytes")


def _verify_model(languages: LanguageSet) -> None:
    load_api(languages)
