"""The entry point through which hls4ml discovers the `Fewpix` backend.

hls4ml calls it during its own import, which any module of this package may have triggered. Imports
of hls4ml, and of the modules that use it, are therefore deferred to the point of use.
"""

from collections.abc import Callable
from typing import Any

from fewpix.compiler.hls import BACKEND_NAME
from fewpix.core.errors import FewpixError

# The options of the Vitis backend's `build` that have no effect, because no C++ is synthesised.
_VITIS_STEPS = {"reset", "csim", "validation", "export", "fifo_opt", "log_to_stdout"}


def register(
    *, register_backend: Callable[[str, type], None], register_writer: Callable[[str, type], None]
) -> None:
    """Register the backend and its writer through the callbacks that hls4ml provides."""
    from hls4ml.backends.fpga.fpga_backend import FPGABackend
    from hls4ml.model.flow import register_flow
    from hls4ml.model.optimizer import model_optimizer
    from hls4ml.writer.writers import Writer

    class FewpixWriter(Writer):
        def write_hls(self, model: Any) -> None:
            from fewpix.compiler.hls.backend import write_network

            write_network(model)

    class FewpixBackend(FPGABackend):
        def __init__(self) -> None:
            super().__init__(BACKEND_NAME)
            passes = [f"{BACKEND_NAME.lower()}:prepare_layers"]
            self.ip_flow = register_flow("ip", passes, ["parse_qonnx"], BACKEND_NAME)
            writers = [f"{BACKEND_NAME.lower()}:write_hls"]
            self.writer_flow = register_flow("write", writers, [self.ip_flow], BACKEND_NAME)

        def create_initial_config(self, **options: Any) -> dict[str, Any]:
            from fewpix.compiler.hls import operators  # noqa: F401 - it defines the custom layers
            from fewpix.compiler.hls.layers import register_layers
            from fewpix.compiler.hls.options import create_config

            register_layers()
            return create_config(**options)

        def get_default_flow(self) -> str:
            return self.ip_flow

        def get_writer_flow(self) -> str:
            return self.writer_flow

        @model_optimizer()
        def prepare_layers(self, model: Any) -> bool:
            from fewpix.compiler.hls.backend import prepare_layers

            prepare_layers(model)
            return False

        def compile(self, model: Any) -> str:
            from fewpix.targets.hls4ml_model import compile_model

            return compile_model(model)

        def predict(self, model: Any, x: Any) -> Any:
            from fewpix.targets.hls4ml_model import predict_outputs

            return predict_outputs(model, x)

        def build(
            self,
            model: Any,
            synth: bool = True,
            cosim: bool = False,
            vsynth: bool = False,
            **vitis_steps: bool,
        ) -> dict[str, Any]:
            from fewpix.targets.hls4ml_model import build_model

            if unknown := sorted(vitis_steps.keys() - _VITIS_STEPS):
                raise FewpixError(f"`build()` has no option {', '.join(unknown)}")
            if not hasattr(model, "pipeline"):
                model.write()
            return build_model(model, synth or vsynth, cosim)

    # The writer is registered first, because a backend's constructor looks it up.
    register_writer(BACKEND_NAME, FewpixWriter)
    register_backend(BACKEND_NAME, FewpixBackend)
