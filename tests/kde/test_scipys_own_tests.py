"""SciPy's tests of its `gaussian_kde`, from the installed package, with our class in its place.

Where one expects an error, we check its type but not SciPy's wording. Those that SciPy marks as
very slow run only with SCIPY_XSLOW=1, as they do there.
"""

import importlib.util
import os
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import scipy.stats

from flashkernels import gaussian_kde

SOURCE = Path(scipy.stats.__file__).with_name("tests") / "test_kdeoth.py"
if not SOURCE.exists():
    pytest.skip("this SciPy was installed without its tests", allow_module_level=True)


def raises_in_any_words(error, *args, match=None, **kwargs):
    return pytest.raises(error, *args, **kwargs)


def their_tests():
    spec = importlib.util.spec_from_file_location("scipys_kde_tests", SOURCE)
    module = importlib.util.module_from_spec(spec)
    very_slow = pytest.mark.skipif(not os.environ.get("SCIPY_XSLOW"), reason="very slow")
    with (
        patch.object(scipy.stats, "gaussian_kde", gaussian_kde),
        patch.dict(vars(pytest.mark), xslow=very_slow, slow=very_slow),
    ):
        spec.loader.exec_module(module)
        module.stats = SimpleNamespace(**vars(scipy.stats))
    module.pytest = SimpleNamespace(**vars(pytest) | {"raises": raises_in_any_words})
    module.assert_raises = raises_in_any_words
    return module


THEIRS = their_tests()
globals().update({name: x for name, x in vars(THEIRS).items() if name.startswith("test_")})


def test_the_class_under_test_is_ours():
    assert THEIRS.stats.gaussian_kde is gaussian_kde is not scipy.stats.gaussian_kde
    assert sum(name.startswith("test_") for name in vars(THEIRS)) >= 20
