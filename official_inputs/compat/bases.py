"""Base classes that arrive late, so that we are tf_keras's types without importing it.

tf_keras tells an input function by `isinstance`, and is absent from a lean install. A program that could
notice a base class has imported it, and that is when the class is added.
"""

import operator

import wrapt


class Placeholder:
    """A base that another can replace. Python refuses that for `object` itself."""


def inherit_once_imported(child: type, base: str) -> None:
    """Makes `base`, such as "tf_keras.Model", the only base of `child` as soon as its package is imported."""
    package, _, path = base.partition(".")

    def inherit(module: object) -> None:
        child.__bases__ = (operator.attrgetter(path)(module),)

    wrapt.register_post_import_hook(inherit, package)
