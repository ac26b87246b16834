"""Times a new Python process up to its first plan, with an empty and a filled compilation cache.

python -m benchmarks.first_plan --checkpoint=two_room
"""

import json
import os
import subprocess
import sys
import tempfile
import time

from absl import app, flags

CHECKPOINT = flags.DEFINE_string("checkpoint", "two_room", "A folder or a task's name.")
PROGRAM = """
import os, sys, jax, numpy as np, imwm_jax as iw
agent = iw.load(sys.argv[1])
features = agent.encode(np.zeros((agent.image_size, agent.image_size, 3), np.uint8))
agent.planner()(jax.random.key(0), features, features).actions.block_until_ready()
os._exit(0)
"""


def main(_: list[str]) -> None:
    seconds = {}
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {
            "JAX_COMPILATION_CACHE_DIR": cache,
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        for name in ("cold", "cached"):
            began = time.perf_counter()
            subprocess.run([sys.executable, "-c", PROGRAM, CHECKPOINT.value], env=env, check=True)
            seconds[name] = time.perf_counter() - began
    print(json.dumps(seconds))


if __name__ == "__main__":
    app.run(main)
