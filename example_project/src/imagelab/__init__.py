"""Image filters and statistics on OpenCL. Images are 2-D arrays of float32, uint8 or uint16."""

from .operations import Statistics, blur, edges, median, statistics
from .programs import load_defaults, origins

__all__ = ["Statistics", "blur", "edges", "median", "origins", "statistics"]

load_defaults()
