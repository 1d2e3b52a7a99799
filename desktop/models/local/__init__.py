"""The built-in model: a GGUF file, served on loopback by llama.cpp in a child process."""

import asyncio
import os
from pathlib import Path

from desktop.agent.providers.errors import ProviderError
from desktop.models.local.download import ModelDownload
from desktop.settings.schema import ProviderSettings
lazy from desktop.models.local.server import LlamaServer

# In tokens. The built-in model needs little memory per token; a custom model may need ten times as much.
BUILT_IN_CONTEXT_WINDOW = 32_768
CUSTOM_MODEL_CONTEXT_WINDOW = 16_384


class LocalModel:
    """Owns the built-in model's download, and one server for each model file and context window."""

    def __init__(self, data_directory: Path) -> None:
        self.download = ModelDownload(data_directory / "models")
        self._cache_directory = data_directory / "prompt-cache"
        self._servers: dict[tuple[Path, int], LlamaServer] = {}

    def get_model_path(self, provider: ProviderSettings) -> Path:
        if not provider.path:
            return self.download.path
        return Path.home() / os.path.expanduser(provider.path)

    async def ensure_server(self, provider: ProviderSettings) -> tuple[str, str]:
        """Start the server for `provider` unless it is running, and return its base URL and API key."""
        if not provider.path and not self.download.is_complete:
            remedy = "wait for it to finish" if self.download.is_running else "download it in Settings, under Providers"
            raise ProviderError(f"The built-in model is not on this computer yet: {remedy}.", remedy="settings")
        default_context_window = CUSTOM_MODEL_CONTEXT_WINDOW if provider.path else BUILT_IN_CONTEXT_WINDOW
        server_key = (self.get_model_path(provider), provider.context_window or default_context_window)
        server = self._servers.get(server_key)
        if not server or server.has_exited:
            exited_server = server
            server = LlamaServer(*server_key, self._cache_directory)
            self._servers[server_key] = server
            if exited_server:
                await exited_server.stop_server()
        return await server.wait_for_base_url(), server.api_key

    async def delete_model(self) -> None:
        """Delete the built-in model. Its servers are stopped first, because an open file keeps its disk space."""
        for server_key in [key for key, server in self._servers.items() if server.model_path == self.download.path]:
            await self._servers.pop(server_key).stop_server()
        await self.download.delete_files()

    async def close(self) -> None:
        servers = self._servers.values()
        self._servers = {}
        await asyncio.gather(self.download.cancel_download(), *(server.stop_server() for server in servers))
