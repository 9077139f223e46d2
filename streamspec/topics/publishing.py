"""Prepare the arrays of a snapshot."""

import numpy as np

from streamspec.sketches.extreme_points import ExtremePoints
from streamspec.topics.parameters import Topics
from streamspec.types import Floats, Integers, Mask


def find_anchor_words(
    extremes: ExtremePoints, topics: Topics, is_stopped: Mask
) -> tuple[Integers, Floats]:
    """Find the row and solid angle of each topic's most extreme word. The row is -1 for none."""
    rows, angles = np.full(len(topics), -1), np.zeros(len(topics))
    joint = topics.word_topic * topics.weights
    if joint.size:
        words, solid_angles = extremes.words, extremes.solid_angles
        owners = joint[words].argmax(axis=1)
        for i in np.flatnonzero(solid_angles * ~is_stopped[words]):
            if solid_angles[i] > angles[owners[i]]:
                rows[owners[i]], angles[owners[i]] = words[i], solid_angles[i]
    return rows, angles


def erase_words(topic_word: Floats, background: Mask, erased: Mask) -> Floats:
    """Give the probability of some words to each topic's other content words, (k, V)."""
    content = topic_word * ~(background | erased) + 1e-30 * ~(background | erased)
    common = topic_word * (background & ~erased)
    scales = (1 - common.sum(axis=1)) / (content.sum(axis=1) + 1e-300)
    rescaled: Floats = (content * scales[:, None] + common).astype(topic_word.dtype)
    return rescaled
