"""Holds a block to its `Timing`, pixel by pixel: freedom from deadlock rests on it.

A block may be early, since it then only waits. It may not need a pixel sooner, keep one longer, or
give one later than it says.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Passage:
    """For each pixel of a stream, the cycles of its first and its last beat."""

    first: np.ndarray
    last: np.ndarray

    @staticmethod
    def of(beat_cycles, beats_a_pixel):
        beats = np.reshape(beat_cycles, (-1, beats_a_pixel))
        return Passage(beats[:, 0], beats[:, -1])


def release_cycles(layout, frame_cycles, rng):
    """When each beat of a frame is there. Some pixels keep a block waiting until it is idle."""
    pixels = layout.height * layout.width
    pauses = (rng.random(pixels) < max(0.1, 2 / pixels)) * rng.integers(1, 24, pixels)
    pauses[rng.integers(pixels)] += frame_cycles // 2
    return np.repeat(np.cumsum(pauses), layout.per_pixel) + np.arange(layout.per_frame) + 1


def lateness(timing, buffer_pixels, released, taken, given):
    """For each kind of event, the cycles by which each pixel was later than `timing` says."""
    starts, ends = _steps(timing, taken if timing.stored else released)
    first, last = timing.output.first, timing.output.last
    # A beat may gather several input pixels, so its pixel's steps count as if none waited between.
    worked = np.r_[0, np.cumsum(timing.step_cycles)]
    begun = np.where(last > first, ends[last] - (worked[last + 1] - worked[first]), starts[first])
    late = {
        "the first beat of output pixel": given.first - begun - timing.first_delay,
        "the last beat of output pixel": given.last - ends[last] - timing.last_delay,
    }
    for index, span in enumerate(timing.inputs):
        if timing.stored:
            due = _written(span, ends, buffer_pixels, released[index], taken[index])
        else:
            due = ends[span.last]
        late[f"taking, at input {index}, pixel"] = taken[index].last - due
    return late


def least_buffer(timing):
    """The most pixels that a step of a `stored` block needs at once."""
    (span,), steps = timing.inputs, np.arange(len(timing.step_cycles))
    needed = np.searchsorted(span.first, steps, side="right")
    return int(np.max(needed - np.searchsorted(span.last, steps)))


def _steps(timing, arrivals):
    starts, ends = [], [1.0]
    for step, cycles in enumerate(timing.step_cycles):
        start, end = ends[-1], 0
        for span, arrival in zip(timing.inputs, arrivals, strict=True):
            waits = arrival.last + 1 if timing.stored else arrival.first
            start = waits[span.first == step].max(initial=0).clip(start)
            if not timing.stored:
                end = arrival.last[span.last == step].max(initial=end)
        starts.append(start)
        ends.append(max(start + cycles, end))
    return np.array(starts), np.array(ends[1:])


def _written(span, ends, room, released, taken):
    """A pixel is written once it is there, the one before is in, and another has made room."""
    leaving = np.r_[0, ends, np.inf][np.clip(span.last, -1, len(ends)) + 1]
    vacated = np.r_[np.zeros(room), leaving][: len(leaving)]
    start = np.maximum(np.maximum(released.first, vacated), np.r_[0, taken.last[:-1]] + 1)
    return start + released.last - released.first
