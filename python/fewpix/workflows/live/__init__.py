"""The live view: a source fills a rolling buffer, and a thread decodes and shows its contents."""
