"""Graph passes, of two kinds.

A `match_*` or `fuse_*` pass, or `remove_identity`, runs during the import of one `OnnxNode`. It
returns the value of the node's output, or None to leave the node to the next pass or to the
operator's importer. `from_onnx` lists their order.

`simplify`, with its `fold_*` rules, and `isolate_tiles` transform a whole float graph.
"""
