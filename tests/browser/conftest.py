import importlib.util

import pytest


@pytest.fixture(scope="session")
def jupyter():
    """JupyterLab and Chromium, shared by every browser test."""
    if importlib.util.find_spec("playwright") is None:
        pytest.skip('Browser tests need Playwright: pip install ".[test]"')
    from tests.browser import driver

    if driver.chromium_path() is None:
        pytest.skip("Browser tests need chromium or google-chrome on the PATH.")
    with driver.open_lab() as lab:
        yield lab


@pytest.fixture(scope="session")
def _open_notebook(jupyter):
    with jupyter.notebook() as notebook:
        yield notebook


@pytest.fixture
def notebook(_open_notebook):
    """One page and kernel serve all tests, because opening them takes longer than most tests do."""
    _open_notebook.errors.clear()
    yield _open_notebook
    assert _open_notebook.errors == []
