"""Design-space exploration: selecting the parallelism and RAM styles of a design for a board."""
