"""Readers and controllers convert frames alike, and name the argument for an ambiguous one."""

import jax
import numpy as np
import pytest

import imwm_jax as iw
from imwm_jax.runtime import checkpoint

RGB = np.random.default_rng(0).integers(0, 256, (6, 16, 16, 3), np.uint8)
GREY = np.repeat(RGB[..., :1], 3, axis=-1)
RGBA = np.concatenate([RGB, np.full_like(RGB[..., :1], 255)], axis=-1)
FORMS = {
    "unit float": (np.float32(RGB / 255), RGB),
    "half float": (np.float16(RGB / 255), RGB),
    "8-bit float": (np.float64(RGB), RGB),
    "int64": (np.int64(RGB), RGB),
    "channels first": (np.moveaxis(RGB, -1, 1) / 255, RGB),
    "grey": (RGB[..., 0], GREY),
    "grey first": (RGB[:, None, ..., 0], GREY),
    "grey last": (RGB[..., :1] / 255, GREY),
    "mask": (RGB[..., 0] > 99, 255 * (GREY > 99)),
    "RGBA": (RGBA, RGB),
    "RGBA first": (np.moveaxis(RGBA, -1, 1), RGB),
}


def read_frames(frames, **conventions):
    dataset = iw.make_dataset(actions=[np.zeros((len(frames), 1))], pixels=[frames], **conventions)
    return dataset.read_frames(0, slice(None))


@pytest.mark.parametrize("form", FORMS)
def test_readers_and_encoders_convert_a_frame_alike(two_room, form):
    frames, expected = FORMS[form]
    np.testing.assert_array_equal(read_frames(frames), expected)
    np.testing.assert_array_equal(two_room.model.encoder.checked(frames[0])["pixels"], expected[0])


@pytest.mark.parametrize(
    ("frames", "argument", "value", "expected"),
    [
        (RGB / 127.5 - 1, "pixel_range", (-1, 1), RGB),
        (RGB[..., 0] / 51, "pixel_range", (0, 5), GREY),
        (np.uint16(RGB) * 257, "pixel_range", (0, 65535), RGB),
        (np.moveaxis(RGB[:, :, :4], -1, 1), "channel_axis", 0, RGB[:, :, :4]),
        (np.moveaxis(np.concatenate([RGB, RGB[..., :1]], -1), -1, 1), "channel_axis", 0, RGB),
    ],
)
def test_an_ambiguous_frame_names_the_argument_that_settles_it(frames, argument, value, expected):
    for convert in (read_frames, lambda x, **options: [iw.convert_frame(x[0], **options)]):
        with pytest.raises(iw.InputError, match=f"{argument}="):
            convert(frames)
        np.testing.assert_array_equal(convert(frames, **{argument: value})[0], expected[0])


def test_the_range_is_inferred_for_the_whole_column():
    frames = np.ones((1000, 8, 8, 3), np.float32)
    frames[500:] = 200
    np.testing.assert_array_equal(read_frames(frames), frames)
    frames[:] = 0.5
    frames[998] = 200
    with pytest.raises(iw.InputError, match=r"to 200 in rows.*pixel_range"):
        read_frames(frames)


@pytest.mark.parametrize(
    ("shape", "message"),
    [((0, 64, 3), "at least 1"), ((64, 0), "at least 1"), ((), "shape"), ((48, 64, 3), "width 64")],
)
def test_a_controller_refuses_an_empty_or_distorted_frame(two_room, shape, message):
    with pytest.raises(iw.InputError, match=message):
        two_room.controller("proposal").reset(np.zeros(shape, np.uint8))


def test_a_checkpoint_applies_the_format_of_its_training_frames(two_room):
    record = {"data": {"aspect_ratios": [1.0, 2.0], "pixel_range": [-1, 1]}}
    encoder = checkpoint._set_frame_format(two_room.model.encoder, record)
    np.testing.assert_array_equal(encoder.checked(RGB[0, :8] / 127.5 - 1)["pixels"], RGB[0, :8])
    with pytest.raises(iw.InputError, match="width / height = 1 or 2"):
        encoder.checked(RGB[0, :, :8])


def test_a_controller_copies_its_frame_before_the_device_reads_it(two_room):
    controller, buffer = two_room.controller("proposal"), RGB[0].copy()
    controller._encode = lambda observation: observation  # Stands for a read that is still queued.
    controller.reset(buffer)
    buffer[:] = 0
    np.testing.assert_array_equal(controller._goal["pixels"], RGB[0])


def test_a_float_frame_inside_jit_is_refused(two_room):
    with pytest.raises(iw.InputError, match="convert_frame"):
        jax.eval_shape(two_room.encode, np.float32(RGB[0]))
