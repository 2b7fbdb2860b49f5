"""Runs the tests of OpenAI's Node client against the same servers."""

import os
import subprocess
from pathlib import Path

from harness import Server


def test_the_node_client(server: Server, retrieval: Server) -> None:
    environment = os.environ | {"BLUESHIFT_URL": server.url, "BLUESHIFT_RETRIEVAL_URL": retrieval.url}
    subprocess.run(["node", "--test", "openai.test.js"], cwd=Path(__file__).parent, env=environment, check=True)
