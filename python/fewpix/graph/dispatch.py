"""Dispatch tables that map each operator to its implementation in one backend."""

from collections.abc import Callable

from fewpix.core.errors import FewpixError


class OperatorTable[Handler]:
    """A mapping from node types to handlers, with no default entry.

    Lookup is by exact type, so a subclass does not inherit the handler of its base class.

    Attributes:
        name: The backend's name, for error messages.
        handlers: The handler of each registered node type.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.handlers: dict[type, Handler] = {}

    def register(self, *node_types: type) -> Callable[[Handler], Handler]:
        """Return a decorator that registers a function or class as the handler of `node_types`."""

        def add_handler(handler: Handler) -> Handler:
            self.handlers.update(dict.fromkeys(node_types, handler))
            return handler

        return add_handler

    def __getitem__(self, node: object) -> Handler:
        """Return the handler for the type of `node`. Raise FewpixError if there is none."""
        if type(node) not in self.handlers:
            raise FewpixError(
                f"the operator {type(node).__name__} has no entry in the {self.name} table"
            )
        return self.handlers[type(node)]
