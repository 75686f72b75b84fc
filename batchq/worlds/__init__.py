"""The built-in worlds, and ways to bring your own."""

from batchq.worlds.bandits import Bandit, MaximizationBias
from batchq.worlds.chains import Chain, DeepSea, RiverSwim
from batchq.worlds.grid import Cell, GridWorld, Map
from batchq.worlds.gridworlds import Cliff, DynaMaze, HasseltGrid, Trap, Windy
from batchq.worlds.importers.arrays import from_arrays
from batchq.worlds.importers.csv_file import from_csv
from batchq.worlds.importers.gym import from_gymnasium
from batchq.worlds.importers.maps import from_map
from batchq.worlds.memory import WithMemory
from batchq.worlds.tabular import Garnet, Tabular
from batchq.worlds.track import MarkedTrack, MemoryTrack, Track

__all__ = [
    "Bandit",
    "Cell",
    "Chain",
    "Cliff",
    "DeepSea",
    "DynaMaze",
    "Garnet",
    "GridWorld",
    "HasseltGrid",
    "Map",
    "MarkedTrack",
    "MaximizationBias",
    "MemoryTrack",
    "RiverSwim",
    "Tabular",
    "Track",
    "Trap",
    "Windy",
    "WithMemory",
    "from_arrays",
    "from_csv",
    "from_gymnasium",
    "from_map",
]
