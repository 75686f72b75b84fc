"""The built-in worlds."""

from batchq.worlds.cliff import Cliff
from batchq.worlds.track import MarkedTrack, MemoryTrack, Track

__all__ = ["Cliff", "MarkedTrack", "MemoryTrack", "Track"]
