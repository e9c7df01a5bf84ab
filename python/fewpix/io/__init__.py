"""Read and write images, video, arrays and delimited text."""
