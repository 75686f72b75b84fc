"""The built-in worlds."""

from batchq.worlds.cliff import Cliff
from batchq.worlds.track import MarkedTrack, MemoryTrack, Track
from batchq.worlds.trap import Trap

__all__ = ["Cliff", "MarkedTrack", "MemoryTrack", "Track", "Trap"]
