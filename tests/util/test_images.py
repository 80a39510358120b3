import cv2
import numpy as np

from lab.util import images


def test_grey_weighs_the_channels_as_rgb():
    primaries = (255 * np.eye(3, dtype=np.uint8))[None]
    assert images.to_grey(primaries).tolist() == [[76, 150, 29]]


def test_resizing_takes_height_first_and_averages():
    image = np.array([[0, 10, 100, 100], [10, 20, 200, 200]], np.uint8)[..., None]
    assert images.resize(image, (1, 2)).tolist() == [[[10], [150]]]


def test_normalising_and_channel_order():
    image = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
    assert images.normalise(np.array([0, 51, 255], np.uint8)).tolist() == [0, np.float32(0.2), 1]
    assert images.channels_first(image)[2, 1, 3] == image[1, 3, 2]
    assert np.array_equal(images.channels_last(images.channels_first(image)), image)


def test_pictures_show_colours_and_stacked_frames(tmp_path):
    images.save_picture(tmp_path / "red.png", np.ones((5, 5, 3)) * [1, 0, 0])
    images.save_picture(tmp_path / "stack.png", np.arange(4, dtype=np.uint8)[:, None, None] * np.ones((5, 6), np.uint8))
    assert cv2.imread(str(tmp_path / "red.png"))[0, 0].tolist() == [0, 0, 255]
    assert cv2.imread(str(tmp_path / "stack.png"))[0, ::6, 0].tolist() == [0, 1, 2, 3]
