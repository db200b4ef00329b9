"""What a class promises about its own code, such as `pure = True`. A subclass with new code must promise again."""

# Constructors, and what Python and dataclasses put into a class by themselves.
_NO_BEHAVIOUR = {
    *("__init__", "__post_init__", "__dict__", "__weakref__"),
    *("__repr__", "__eq__", "__hash__", "__replace__", "__setattr__", "__delattr__"),
}


def promises(cls: type, name: str) -> bool:
    """Whether the class sets `name = True`, or adds no method but a constructor to a base that does."""
    return vars(answering_base(cls, name)).get(name) is True


def answering_base(cls: type, name: str) -> type:
    """The class, or its nearest base, that sets `name` or has methods of its own."""
    return next(base for base in cls.__mro__ if name in vars(base) or _adds_methods(base))


def _adds_methods(cls: type) -> bool:
    added = [value for name, value in vars(cls).items() if name not in _NO_BEHAVIOUR]
    return any(callable(value) or hasattr(value, "__get__") for value in added)  # properties have `__get__`
