"""Compiles the kernel, if there is a C compiler. Everything else is in pyproject.toml."""

import os
import runpy
import shutil
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

kernel = runpy.run_path("ccs/kernel.py")
DIRECTORY = Path("ccs", kernel["directory"]())
INNER_LOOPS = (".profile", ".envelope", ".search_bounds", ".fit")
# The annotations are for mypy. C's types are in the .pxd files.
DIRECTIVES = {
    "language_level": 3,
    "annotation_typing": False,
    "auto_pickle": False,
    "binding": False,
}


class BuildKernel(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = min(os.cpu_count() or 1, 4)

    def run(self) -> None:
        if self.inplace or self.editable_mode:
            for stale in set(DIRECTORY.parent.glob("of_*")) - {DIRECTORY}:
                shutil.rmtree(stale)
            for module in kernel["modules"]():
                (DIRECTORY / module).parent.mkdir(parents=True, exist_ok=True)
        super().run()


def extensions() -> list[Extension]:
    """A failure to compile is only a warning: ccs runs without them."""
    if kernel["is_declined"]():
        return []
    from Cython.Build import cythonize

    sources = [
        Extension(f"ccs.{module.replace('/', '.')}", [f"ccs/{module}.py"])
        for module in kernel["modules"]()
    ]
    work = f"build/{DIRECTORY.name}"  # Cython goes by times, which a copy of older source keeps.
    translated = cythonize(sources, build_dir=work, compiler_directives=DIRECTIVES, quiet=True)
    return [
        Extension(
            ".".join(DIRECTORY.parts) + extension.name.removeprefix("ccs"),
            extension.sources,
            extra_compile_args=["-O2" if extension.name.endswith(INNER_LOOPS) else "-O1", "-g0"],
            optional=True,
        )
        for extension in translated
    ]


setup(ext_modules=extensions(), cmdclass={"build_ext": BuildKernel})
