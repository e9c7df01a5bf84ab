"""The import of decoders that other tools exported. `decoder.import_decoder` is the entry point.

`from_onnx` reads only what `to_onnx` writes. The importers here rewrite everything else that has an
equivalent among the operators in `fewpix.graph.ops`. Each creates its nodes without regard to their
neighbours; `passes.simplify` then folds them together.
"""
