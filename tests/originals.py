"""The original simulators' rules, run in pymunk, MuJoCo's C engine and NumPy.

Each `simulate_*` returns episodes under the keys that recordings of the originals have.
"""

import functools
import importlib.util
from pathlib import Path

import mujoco
import numpy as np
import pymunk
from PIL import Image, ImageDraw

EPISODE_COUNT, STEP_COUNT, GOAL_STEP = 16, 50, 25
TEE = [
    [(-60, 0), (60, 0), (60, 30), (-60, 30)],
    [(-15, 30), (15, 30), (15, 120), (-15, 120)],
]


@functools.cache
def simulate(task):
    functions = {"two_room": simulate_two_room, "reacher": simulate_reacher}
    return (functions | {"push_t": simulate_push_t})[task](np.random.default_rng(0))


def sample_actions(rng):
    """Each episode has a bias, so that it reaches walls and joint limits."""
    bias = rng.uniform(-1, 1, (EPISODE_COUNT, 1, 2))
    return np.float32(np.clip(bias + rng.uniform(-1, 1, (EPISODE_COUNT, STEP_COUNT, 2)), -1, 1))


def simulate_two_room(rng):
    actions = sample_actions(rng)
    states = np.zeros((EPISODE_COUNT, STEP_COUNT + 1, 2), np.float32)
    states[:, 0] = rng.uniform([70, 21], [99, 90], (EPISODE_COUNT, 2))
    states[::2, 0, 0] += 55
    for episode, step in np.ndindex(EPISODE_COUNT, STEP_COUNT):
        old = states[episode, step]
        x, y = np.clip(old + 5 * actions[episode, step], 21, 203)
        if not 33.25 <= y <= 64.75:
            if old[0] < 112 and x > 100:
                x = 99.5
            elif old[0] >= 112 and x < 124:
                x = 124.5
        states[episode, step + 1] = x, y
    success = np.linalg.norm(states[:, 1:] - states[:, GOAL_STEP, None], axis=-1) < 16
    data = {"state": states, "action": actions, "success_goal25": success}
    return data | draw_frames(draw_two_room, states)


def draw_two_room(position):
    frame, lines = np.full((224, 224, 3), 255.0), np.r_[10:14, 210:214]
    frame[np.r_[:35, 64:224], 107:118] = frame[lines] = frame[:, lines] = 0
    rows, columns = np.indices((224, 224))
    alpha = np.exp(-((columns - position[0]) ** 2 + (rows - position[1]) ** 2) / 98)[..., None]
    return Image.fromarray(np.uint8(frame + alpha / alpha.max() * ([255, 0, 0] - frame)))


def draw_frames(draw, states):
    indices, data = np.c_[np.arange(4), np.arange(4) * 10], {}
    for size in (64, 224):
        images = [draw(states[tuple(x)]).resize((size, size), Image.BILINEAR) for x in indices]
        data |= {f"frame{size}": np.array(images), f"frame{size}_index": indices}
    return data


def simulate_reacher(rng):
    """Runs the Control Suite's own model file. Importing its package would load a renderer."""
    package = Path(importlib.util.find_spec("dm_control").origin).parent
    model = mujoco.MjModel.from_xml_path(str(package / "suite" / "reacher.xml"))
    actions, states = sample_actions(rng), np.zeros((EPISODE_COUNT, 2 * STEP_COUNT + 1, 4))
    for episode in range(EPISODE_COUNT):
        data = mujoco.MjData(model)
        data.qpos = states[episode, 0, :2] = rng.uniform(-2.7, 2.7, 2)
        for tick in range(2 * STEP_COUNT):
            data.ctrl = actions[episode, tick // 2]
            mujoco.mj_step(model, data)
            states[episode, tick + 1] = *data.qpos, *data.qvel
    goal = states[:, 2 * GOAL_STEP, :2]
    is_near = (np.abs(states[:, 1:, :2] - goal[:, None]) < 0.05).all(axis=-1)
    return {
        "qpos": states[:, ::2, :2],
        "qvel": states[:, ::2, 2:],
        "qpos_mid": states[:, 1::2, :2],
        "action": actions,
        "goal": goal,
        "success": is_near[:, ::2] | is_near[:, 1::2],
    }


def simulate_push_t(rng):
    """Pushes the block gently, in a world without walls: ours are solid, unlike the original's."""
    states = np.zeros((EPISODE_COUNT, STEP_COUNT + 1, 7))
    actions = np.zeros((EPISODE_COUNT, STEP_COUNT, 2), np.float32)
    wall_contact = np.zeros((EPISODE_COUNT, STEP_COUNT), bool)
    for episode in range(EPISODE_COUNT):
        space, block = pymunk.Space(), pymunk.Body(1, 3000)
        space.damping, block.center_of_gravity = 0, (0, 45)
        block.angle = rng.uniform(0, 2 * np.pi)
        block.position = (256, 256) - pymunk.Vec2d(0, 45).rotated(block.angle)
        pusher = pymunk.Body(body_type=pymunk.Body.KINEMATIC)
        pusher.position = (256, 256) - pymunk.Vec2d(-110, 0).rotated(rng.uniform(0, 2 * np.pi))
        space.add(pusher, pymunk.Circle(pusher, 15), block, *(pymunk.Poly(block, x) for x in TEE))
        for step in range(STEP_COUNT + 1):
            angle = block.angle % (2 * np.pi)
            states[episode, step] = *pusher.position, *block.position, angle, *pusher.velocity
            if step == STEP_COUNT:
                break
            heading = np.array((256, 256) - pusher.position) / 500
            actions[episode, step] = heading + rng.uniform(-0.25, 0.25, 2)
            target = pusher.position + tuple(100.0 * np.float64(actions[episode, step]))
            for _ in range(10):
                pusher.velocity += 0.01 * (100 * (target - pusher.position) - 20 * pusher.velocity)
                space.step(0.01)
            corners = np.array([block.local_to_world(x) for part in TEE for x in part])
            wall_contact[episode, step] = corners.min() < 10 or corners.max() > 500
    errors = states[:, 1:] - states[:, GOAL_STEP, None]
    success = np.linalg.norm(errors[..., :4], axis=-1) < 20
    success &= np.cos(errors[..., 4]) > np.cos(np.pi / 9)
    data = {"state": states, "action": actions, "wall_contact": wall_contact}
    return data | {"success_goal25": success} | draw_frames(draw_push_t, states)


def draw_push_t(state):
    image = Image.new("RGB", (512, 512), "white")
    canvas = ImageDraw.Draw(image)

    def place_tee(x, y, angle):
        return [[tuple(pymunk.Vec2d(*v).rotated(angle) + (x, y)) for v in part] for part in TEE]  # noqa: RUF005

    for part in place_tee(256, 256, np.pi / 4):
        canvas.polygon(part, (144, 238, 144))
    canvas.rectangle((3, 3, 508, 508), outline=(211, 211, 211), width=5)
    canvas.circle(tuple(state[:2]), 15, (78, 126, 255), (65, 105, 225), width=4)
    for part in place_tee(*state[2:5]):
        canvas.polygon(part, (143, 163, 184))
        canvas.line([*part, *part[:2]], (119, 136, 153), width=4, joint="curve")
    return image


def simulate_cube(starts, policy, step_count):
    """Runs OGBench's environment from `starts` [N, 41], with `policy(vectors, step)` -> [N, 5]."""
    from ogbench.manipspace.envs.cube_env import CubeEnv

    envs = [CubeEnv("single", mode="data_collection", terminate_at_goal=False) for _ in starts]
    for env, start in zip(envs, np.float64(starts), strict=True):
        env.reset()
        env.set_state(start[:21], start[21:])
    vectors, actions = [starts], []
    for step in range(step_count):
        actions.append(np.clip(policy(vectors[-1], step), -1, 1))
        for env, action in zip(envs, actions[-1], strict=True):
            env.step(action)
        vectors.append(np.float32([np.r_[env.data.qpos, env.data.qvel] for env in envs]))
    qpos, qvel = np.split(np.stack(vectors, axis=1), [21], axis=-1)
    return {"qpos": qpos, "qvel": qvel, "action": np.stack(actions, axis=1)}
