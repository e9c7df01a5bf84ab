"""CPU inference of a decoder graph: the LiteRT backend, its sessions, and block tiling."""
