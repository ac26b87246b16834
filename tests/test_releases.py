"""Files of each released format still open, and mean what they meant.

`python tests/test_releases.py` writes those of a new format. The old ones are never rewritten.
"""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

import imwm_jax as iw
from imwm_jax.api.glasses_agent import GlassesAgent
from imwm_jax.api.reward_agent import RewardAgent
from imwm_jax.core.actions import action_space
from imwm_jax.core.config import ModelConfig
from imwm_jax.core.devices import exact
from imwm_jax.core.glasses_config import GlassesConfig
from imwm_jax.core.manifest import FORMAT
from imwm_jax.core.reward_config import RewardConfig
from imwm_jax.models import model, pushes, rewards

pytestmark = pytest.mark.usefixtures("unoptimised")

RELEASES = Path(__file__).with_name("releases")


def pattern(*shape):
    return np.float32(np.sin(np.arange(np.prod(shape)) % 97)).reshape(shape)


@jax.jit
@exact
def outputs(agent):
    if agent.kind == "glasses":
        return jax.vmap(lambda x: x.net(pattern(pushes.INPUTS)))(agent.ensemble.members)
    seen = {"pixels": np.uint8(120 + 99 * pattern(16, 16, 3)), "state": pattern(2)}
    latent = agent.encode(seen)
    if agent.kind == "rewards":
        return agent.model.nets.dynamics(jax.numpy.append(latent, 0.5))
    return agent.rollout(latent, pattern(5, 1))


def contents(path):
    if path.is_dir():
        return np.ravel(outputs(iw.load(path))).tolist()
    data = iw.load_dataset(path, ["pixels", "state"])
    parts = (
        data.read_frames(1, slice(None)),
        data.states,
        data.taken(),
        data.lengths,
        data.bounds[0],
    )
    return [np.sum(x, dtype=float) for x in parts]


@pytest.mark.parametrize("path", sorted(RELEASES.glob("*/*")), ids=lambda x: x.name)
def test_a_released_file_opens_whole(path):
    expected = json.loads(path.parent.with_suffix(".json").read_text())[path.name]
    np.testing.assert_allclose(contents(path), expected, rtol=1e-3, atol=1e-4)


def test_the_current_format_has_its_files():
    assert (RELEASES / str(FORMAT)).is_dir()


def agents():
    """Yields a tiny agent of every structure. Its weights are a pattern, which packs small."""
    key, box = jax.random.key(0), action_space([-1.0], [1.0])
    tiny = {"image_size": 16, "latent_size": 8, "width": 4}
    far = {"landmarks": 4, "subgoals": 2, "waves": 1, "diffusion_width": 4, "latent_size": 9}
    lewm = {"predictor": "transformer", "patch": 8, "vit_width": 64, "vit_depth": 1, "depth": 1}
    lewm |= {"heads": 2, "head_size": 4, "mlp_size": 8, "projector_size": 8}
    for name, more in {"keypoints": {}, "conv": {}, "vit": lewm, "palette": far}.items():
        config = ModelConfig(name, **tiny | more)
        if name == "palette":
            config = ModelConfig(name, "gated", **tiny | more).observing(True, 2, {1: 2 * np.pi})
        made = model.initial(config, 1, key)
        yield name, iw.Agent(made if name == "palette" else made.replace(guide=None))
    config = RewardConfig(**tiny, encoder_width=4, bins=5)
    for name, state_size in {"rewards_state": 2, "rewards_pixels": 0}.items():
        yield name, RewardAgent(rewards.initial(config, state_size, box, 10, key))
    config = GlassesConfig(members=2, member_width=4)
    yield "glasses", GlassesAgent(pushes.initial(config, key), config)


if __name__ == "__main__":
    (folder := RELEASES / str(FORMAT)).mkdir(parents=True)
    iw.collect("two_room", 2, folder / "dataset.h5", image_size=4)
    for name, agent in agents():
        leaves, structure = jax.tree.flatten(agent)
        for i, x in enumerate(leaves):
            if x.dtype == np.float32:  # Small weights vary, and large ones repeat.
                leaves[i] = (x if x.size < 500 else 0) + 0.1 * pattern(i + x.size)[i:].reshape(
                    x.shape
                )
        structure.unflatten(leaves).save(folder / name)
    found = {path.name: contents(path) for path in sorted(folder.iterdir())}
    folder.with_suffix(".json").write_text(json.dumps(found) + "\n")
