"""A pytest plugin for the interpreters in .ci/python, which have only NumPy and SciPy.

It turns a missing optional package into a visible skip. Anywhere else, that stays a failure.
"""

import pytest


def missing_package(error):
    if isinstance(error, ModuleNotFoundError):
        package = (error.name or "").partition(".")[0]
        return None if package in ("nonlin", "tests", "numpy", "scipy", "llvmlite") else str(error)
    return error and missing_package(error.__cause__)


class Module(pytest.Module):
    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            if reason := missing_package(error):
                pytest.skip(reason, allow_module_level=True)
            raise


def pytest_pycollect_makemodule(module_path, parent):
    return Module.from_parent(parent, path=module_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except ModuleNotFoundError as error:
        if reason := missing_package(error):
            pytest.skip(reason)
        raise
