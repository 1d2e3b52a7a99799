"""The server process: reads its JSON config from stdin, prints its address, and serves until stdin closes."""

import json
import os
import signal
import sys
from pathlib import Path

lazy import xllamacpp

IDLE_TIMEOUT_SECONDS = 15 * 60  # after this, the model is unloaded until the next request
PROMPT_BATCH_TOKENS = 128  # progress is reported, and a stop takes effect, between batches


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl+C and then stops this process
    config = json.loads(sys.stdin.readline())
    address_descriptor = os.dup(1)
    os.dup2(2, 1)  # redirect stdout, so that llama.cpp output is not read as the address

    params = xllamacpp.CommonParams()
    params.model.path = config["file"]
    params.n_ctx = config["window"]
    params.model_alias = {Path(config["file"]).stem}
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [config["key"]]
    params.use_jinja = True  # tool calls need the model's own chat template
    params.ui = False
    params.endpoint_slots = False
    params.slot_save_path = config["state_directory"]
    params.n_batch = PROMPT_BATCH_TOKENS
    params.cache_ram_mib = 1024  # for the prompts of other chats; its default is 8 GB
    params.sleep_idle_seconds = IDLE_TIMEOUT_SECONDS
    params.verbosity = 1  # errors only
    server = xllamacpp.Server(params)
    os.write(address_descriptor, f"{server.listening_address}\n".encode())
    sys.stdin.read()  # the OS closes this pipe when the parent exits for any reason
    os._exit(0)  # a normal exit would wait for the reply in progress
