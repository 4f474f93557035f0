"""The causes' colours stay apart for colour-blind readers."""

from itertools import combinations

import numpy as np
import pytest

from tracekit.model.terms import Cause
from tracekit.report.figures.style import COLOURS

# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
SIGHT = {
    "normal": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritanopia": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}
TO_XYZ = np.array([[0.434, 0.376, 0.190], [0.213, 0.715, 0.072], [0.018, 0.109, 0.873]])  # white is 1, 1, 1


def lab(colour, sight):
    rgb = np.array(list(bytes.fromhex(colour[1:]))) / 255
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = TO_XYZ @ np.clip(np.dot(sight, linear), 0, 1)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


@pytest.mark.parametrize("sight", SIGHT)
def test_causes_differ_from_each_other_and_from_both_backgrounds(sight):
    colours = [*(COLOURS[cause] for cause in Cause.words()), "#FFFFFF", "#0E1117"]
    distances = {
        (a, b): np.linalg.norm(lab(a, SIGHT[sight]) - lab(b, SIGHT[sight]))
        for a, b in combinations(colours, 2)
    }
    assert {pair: distance for pair, distance in distances.items() if distance < 12} == {}
